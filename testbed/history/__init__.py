"""The history checker: every answer of two replicas is compared with what had committed before its request began."""
