"""Leave-one-out for about the price of one fit."""
