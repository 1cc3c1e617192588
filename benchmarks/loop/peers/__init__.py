"""The policies that combk is measured against. They share nothing with it but the solver."""
