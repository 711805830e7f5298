"""Config values that look like numbers, and must stay as they were typed."""

TEXTS = ["1.10", "007", "1e3", "1_000", "True", "12345678901234567890", "1234e56", "2.0.1", "-0", "NaN"]
TYPED = {f"k{number}": text for number, text in enumerate(TEXTS)}
