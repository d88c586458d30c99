"""Deciding which rows validate and which train. No choice depends on how workers share them."""
