"""Arrays, threads and checks of arguments, which every layer shares."""
