"""Long data: its subjects, visits, arms and intercurrent events."""
