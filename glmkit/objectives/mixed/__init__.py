"""Random effects. They are Λu with u standard normal, so a zero variance is an ordinary point."""
