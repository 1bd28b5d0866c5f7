"""The bayesql command and its interactive shell."""
