"""What an analysis says, and the HTML page and plots that show it."""
