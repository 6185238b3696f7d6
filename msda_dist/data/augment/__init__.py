"""Making the weak, the strong and the mixed views of a batch."""
