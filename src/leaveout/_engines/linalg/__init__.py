"""Factorisations and small solves that several engines share."""
