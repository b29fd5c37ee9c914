"""Passing or failing a report: against fixed limits, and against a saved report."""
