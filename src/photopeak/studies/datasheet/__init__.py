"""The table that opens a report: what a laboratory would measure of a detector, and what that rests on."""
