"""Salts for `models.hashing.uniform_hash`, so that each sample of users is drawn independently."""

ARM_SALT, AUDIT_SALT, SAMPLE_SALT, MEMBER_SALT, EXPLORE_SALT = range(5)
