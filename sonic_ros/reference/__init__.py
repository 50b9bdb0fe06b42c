"""Command arbitration, and the reference motion that the policy tracks."""
