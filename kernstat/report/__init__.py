"""What the summaries and plots of every model are made of."""
