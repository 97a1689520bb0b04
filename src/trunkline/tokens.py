"""The variables that hold the gateway's own tokens."""

CLIENT_VARIABLE = "TRUNKLINE_CLIENT_TOKEN"
OPERATOR_VARIABLE = "TRUNKLINE_OPERATOR_TOKEN"
