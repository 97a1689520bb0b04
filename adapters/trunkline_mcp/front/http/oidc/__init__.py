"""The endpoint as an OAuth resource server. It is imported only when the config has `oidc`."""
