"""A slow, plain learner to check the real one against: no bins, histograms or integers.

It tries every split of every leaf by masking the rows. It shares only the settings, the cuts and
the definition of the random numbers with the real learner.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import fsolve
from scipy.special import expit, logit, softmax

ROUNDED = 2.0**30


def derivatives(settings, scores, rows):
    """Weighted gradients and hessians, shaped as `scores`: (rows, outputs)."""
    name, alpha, y = settings.objective, settings.alpha, rows.y.reshape(len(scores), -1)
    error, mean, h = scores - y, np.exp(np.minimum(scores, 80)), np.ones_like(scores)
    if name == "regression":
        g = error
    elif name == "regression_l1":
        g = np.sign(error)
    elif name == "quantile":
        g = np.select([error > 0, error < 0], [1 - alpha, -alpha])
    elif name == "huber":
        g = error.clip(-alpha, alpha)
    elif name == "poisson":
        g, h = mean - y, mean * np.exp(settings.poisson_max_delta_step)
    elif name in ("gamma", "tweedie"):
        power = 2 if name == "gamma" else settings.tweedie_variance_power
        g = (mean - y) * mean ** (1 - power)
        h = (2 - power) * mean ** (2 - power) + (power - 1) * y * mean ** (1 - power)
    elif name == "binary":
        chance, scale = expit(scores), np.where(y > 0, settings.scale_pos_weight, 1)
        g, h = (chance - y) * scale, chance * (1 - chance) * scale
    elif name == "multiclass":
        chance, classes = softmax(scores, axis=1), scores.shape[1]
        g, h = chance - (y == np.arange(classes)), chance * (1 - chance) * classes / (classes - 1)
    else:
        cut = rows.query_starts[1:-1]
        queries = zip(np.split(scores[:, 0], cut), np.split(y[:, 0], cut), strict=True)
        g, h = np.hstack([lambdas(settings, *query) for query in queries])[:, :, None]
    weight = weights(rows)[:, None]
    return np.where(np.isnan(y), 0, g * weight), np.where(np.isnan(y), 0, h * weight)


def lambdas(settings, scores, grades):
    """One query's gradients and hessians, from each pair's change of NDCG if they swapped."""
    top, size = settings.lambdarank_truncation_level, len(scores)
    gains = np.array(settings.label_gain or 2.0 ** np.arange(31) - 1)[grades.astype(int)]
    discounts = 1 / np.log2(np.arange(size) + 2)
    ideal = np.sort(gains)[::-1][:top] @ discounts[:top]
    order, (g, h), pull = np.argsort(-scores, kind="stable"), np.zeros((2, size)), 0
    for rank, leader in enumerate(order[:top] if ideal else ()):
        others = order[rank + 1 :]
        better = np.sign(gains[leader] - gains[others])
        change = abs(gains[leader] - gains[others]) * (discounts[rank] - discounts[rank + 1 :])
        lead, change = scores[leader] - scores[others], change / ideal
        if settings.lambdarank_norm and np.ptp(scores):
            change /= 0.01 + lead
        wrong = expit(-better * lead)
        force, bend = better * change * wrong, change * wrong * (1 - wrong)
        g[leader], h[leader] = g[leader] - force.sum(), h[leader] + bend.sum()
        g[others], h[others] = g[others] + force, h[others] + bend
        pull += 2 * abs(force).sum()
    return np.array([g, h]) * (np.log2(1 + pull) / pull if settings.lambdarank_norm and pull else 1)


def weights(rows):
    return np.ones(len(rows.x)) if rows.weight is None else rows.weight.astype(float)


def quantile(settings, values, weight):
    level = settings.alpha if settings.objective == "quantile" else 0.5
    return np.quantile(values, level, weights=weight, method="inverted_cdf")


def base_scores(settings, rows):
    name, y, weight = settings.objective, rows.y.reshape(len(rows.x), -1), weights(rows)
    if name == "multiclass":
        y = y == np.unique(y)
    if name == "lambdarank" or not settings.boost_from_average:
        return np.zeros(y.shape[1])
    if rows.offset is not None:
        offset = rows.offset.reshape(len(y), -1)
        return fsolve(lambda base: derivatives(settings, base + offset, rows)[0].sum(0), y[0] * 0.0)
    if name in ("regression_l1", "quantile"):
        return np.array([quantile(settings, y[:, 0], weight)])
    mean = weight @ np.nan_to_num(y) / (weight @ ~np.isnan(y))
    if name == "binary":
        return logit(mean) + np.log(settings.scale_pos_weight)
    return mean if name in ("regression", "huber") else np.log(mean)


# csrc/common/random.hpp, in Python's integers.
BAGGING, TREE_FEATURES, NODE_FEATURES, PROJECTION = 4, 5, 6, 8


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def draw(key, *positions):
    for position in positions:
        key = mix((key + (position + 1) * 0x9E3779B97F4A7C15) % 2**64)
    return key


def draw32(key, position):
    x = (position + key) % 2**32
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15 ^ key >> 32) * 0x846CA68B % 2**32
    return x ^ x >> 16


def sample(key, items, fraction):
    """A share of `items`, in their shuffled order."""
    count, kept = len(items), max(1, int(len(items) * fraction + 0.5))

    def place(item):
        for pass_key in (draw(key, i) for i in range(16)):
            partner = (((pass_key >> 32) * count >> 32) - item) % count
            item = partner if draw32(pass_key, max(item, partner)) & 1 else item
        return item

    return items if kept == count else [items[i] for i in sorted(range(count), key=place)[:kept]]


@dataclass
class Node:
    rows: np.ndarray  # Those that the tree sampled.
    key: int
    above: tuple = ()  # The features of the splits on the way here.
    low: float = -np.inf
    high: float = np.inf
    gain: float = 0
    feature: int = -1
    test: object = None  # (threshold, missing_left), or a list of categories.
    children: tuple = ()
    value: np.ndarray = None

    def walk(self):
        return [self, *(node for child in self.children for node in child.walk())]

    def predict(self, x):
        if not self.children:
            return self.value[None]
        left = goes_left(self.test, x[:, self.feature])[:, None]
        return np.where(left, *(child.predict(x) for child in self.children))


def goes_left(test, column):
    if isinstance(test, list):
        return np.isin(column, test)
    return np.where(np.isnan(column), test[1], column <= test[0])


@dataclass
class Search:
    """One tree's search, on gradients shaped (rows, columns)."""

    settings: object
    table: object
    cuts: tuple
    g: np.ndarray
    h: np.ndarray
    features: list

    def step(self, node, rows, g, h, extra_l2=0):
        """A leaf's values, and twice the fall in the loss that they bring."""
        s = self.settings
        pull = np.sign(g[rows].sum(0)) * np.maximum(abs(g[rows].sum(0)) - s.lambda_l1, 0)
        bend = np.maximum(h[rows].sum(0), 1e-3) + s.lambda_l2 + extra_l2
        limit = s.max_delta_step or np.inf
        value = (-pull / bend).clip(-limit, limit).clip(node.low, node.high)
        return value, -((2 * pull + bend * value) * value).sum()

    def tests(self, rows, feature):
        """Each candidate with its extra L2 penalty, in the order that breaks ties."""
        s, column = self.settings, self.table.x[rows, feature]
        missing, count = np.isnan(column), self.table.categories.get(feature)
        if count is None:
            cuts = self.cuts[feature]
            if missing.any():
                yield (np.nan, True), 0
            for cut in cuts[sorted({*np.searchsorted(cuts, column[~missing])} - {len(cuts)})]:
                majority = 2 * (column <= cut).sum() >= len(rows)
                for missing_left in (True, False) if missing.any() else (majority,):
                    yield (cut, missing_left), 0
        elif count <= s.max_cat_to_onehot:
            yield from (([code], 0) for code in range(count))
        else:
            yield from ((codes, s.cat_l2) for codes in self.category_sets(rows, column, count))

    def category_sets(self, rows, column, count):
        s, members = self.settings, column == np.arange(count)[:, None]
        common = np.flatnonzero(members.sum(1) >= max(s.cat_smooth, 1))
        if not len(common):
            return
        g, h = members[common] @ self.g[rows], members[common] @ self.h[rows] + s.cat_smooth
        leading = np.argmax((g**2 / h).sum(0) - g.sum(0) ** 2 / h.sum(0))
        order = common[np.argsort((g / h)[:, leading], kind="stable")].tolist()
        for codes in (order, order[::-1]):
            taken = 0
            for length in range(1, min(s.max_cat_threshold, (len(codes) + 1) // 2) + 1):
                left = members[codes[:length]].sum()
                spaced = min(left - taken, len(rows) - left) >= s.min_data_per_group
                if spaced and left >= s.min_data_in_leaf:
                    taken = left
                    yield sorted(codes[:length])

    def best_split(self, node):
        """The gain, feature, test and children of the best split; None if there is none."""
        s, best = self.settings, None
        if len(node.above) == s.max_depth > 0:
            return None
        unsplit = self.step(node, node.rows, self.g, self.h)[1]
        for feature in sorted(sample(mix(node.key), self.features, s.feature_fraction_bynode)):
            path, groups = (*node.above, feature), s.interaction_constraints
            if groups and not any(set(path) <= set(group) for group in groups):
                continue
            direction = (s.monotone_constraints or {}).get(feature, 0)
            for test, extra_l2 in self.tests(node.rows, feature):
                left = goes_left(test, self.table.x[node.rows, feature])
                sides = node.rows[left], node.rows[~left]
                if min(map(len, sides)) < max(s.min_data_in_leaf, 1):
                    continue
                if min(self.h[side].sum(0).mean() for side in sides) < s.min_sum_hessian_in_leaf:
                    continue
                (a, a_worth), (b, b_worth) = (
                    self.step(node, side, self.g, self.h, extra_l2) for side in sides
                )
                gain = a_worth + b_worth - unsplit
                beats = gain > (best[0] * (1 + 1e-12) if best else s.min_gain_to_split)
                if beats and (b[0] - a[0]) * direction >= 0:
                    children = [
                        Node(side, draw(node.key, i), path, node.low, node.high)
                        for i, side in enumerate(sides)
                    ]
                    if direction:
                        lower, upper = children[::direction]
                        lower.high = upper.low = (a[0] + b[0]) / 2
                    best = gain, feature, test, children
        return best

    def grow(self, root):
        leaves = [(root, self.best_split(root))]
        while len(leaves) < self.settings.num_leaves and any(split for _, split in leaves):
            at = np.argmax([split[0] if split else 0 for _, split in leaves])
            node = leaves[at][0]
            node.gain, node.feature, node.test, node.children = leaves[at][1]
            leaves[at : at + 1] = [(child, self.best_split(child)) for child in node.children]
        return [node for node, _ in leaves]


def projected(settings, g, h, round):
    outputs, columns = g.shape[1], settings.split_outputs
    key = draw(mix(settings.seed), PROJECTION, round)
    cells = [[(c // 8 * outputs + k) * 8 + c % 8 for c in range(columns)] for k in range(outputs)]
    signs = np.array([[1 if draw(key, cell) & 1 else -1 for cell in row] for row in cells])
    return g @ signs / np.sqrt(columns), np.repeat(h.mean(1, keepdims=True), columns, axis=1)


LARGEST = {"poisson": 4, "gamma": 4, "tweedie": 4, "binary": 1, "multiclass": 1, "lambdarank": 1}


def learn(settings, rows, cuts, *, vector_leaves):
    """Return the base scores and the roots of the trees."""
    s, base, roots = settings, base_scores(settings, rows), []
    scores = np.tile(base, (len(rows.x), 1)).astype(np.float32)
    scores += 0 if rows.offset is None else rows.offset.reshape(len(scores), -1)
    units = range(len(scores)) if rows.query is None else rows.query.tolist()
    for round in range(s.num_iterations):
        all_g, all_h = derivatives(s, scores.astype(float), rows)
        key = draw(mix(s.seed), BAGGING, round, 0)
        bag = np.flatnonzero([draw32(key, unit) < s.bagging_fraction * 2**32 for unit in units])
        for output in range(1 if vector_leaves else len(base)):
            own = slice(None) if vector_leaves else slice(output, output + 1)
            g, h = all_g[:, own], all_h[:, own]
            searched = projected(s, g, h, round) if s.split_outputs else (g, h)
            # On a grid, sums are exact, so two ways to part the same rows tie.
            searched = [np.rint(values * ROUNDED) / ROUNDED for values in searched]
            key = draw(mix(s.seed), TREE_FEATURES, round, output)
            features = sample(key, range(len(cuts)), s.feature_fraction)
            search = Search(s, rows, cuts, *searched, features)
            roots.append(Node(bag, draw(mix(s.seed), NODE_FEATURES, round, output)))
            for leaf in search.grow(roots[-1]):
                value = search.step(leaf, leaf.rows, g, h)[0]
                if s.objective in ("regression_l1", "quantile"):
                    residuals, limit = (
                        (rows.y - scores[:, 0])[leaf.rows],
                        s.max_delta_step or np.inf,
                    )
                    value[0] = quantile(s, residuals, weights(rows)[leaf.rows])
                    value = value.clip(-limit, limit).clip(leaf.low, leaf.high)
                largest = max(LARGEST.get(s.objective, np.inf), 4 * s.learning_rate)
                value = (value * s.learning_rate).clip(-largest, largest)
                leaf.value = value.astype(np.float32)
            scores[:, own] += roots[-1].predict(rows.x)
    return base, roots
