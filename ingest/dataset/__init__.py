"""What `Read` gives: sources whose columns have roles, and whose rows belong to sets."""
