"""Linear smoothers: every estimate is l'y, and these compute with l without storing it."""
