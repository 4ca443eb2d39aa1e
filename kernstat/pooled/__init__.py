"""Fits to rows that are never in one place: what each chunk adds up, and what is made of that."""
