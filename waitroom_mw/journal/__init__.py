"""A journal of every visit, and the report and the audit that are made from it."""
