"""The shared store's format. Its version is the number of migrations, and a released one is never edited."""

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE trunkline_gateways (id text PRIMARY KEY, alive_until timestamptz NOT NULL);
    CREATE TABLE trunkline_calls (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE, gateway text NOT NULL,
        client text, session text, name text NOT NULL, server text NOT NULL, tool text NOT NULL, digest text,
        started float8 NOT NULL, ended float8, delivered text, standing text,
        arguments bytea, ending bytea, finding bytea);
    CREATE INDEX ON trunkline_calls (gateway) WHERE standing IS NULL;
    CREATE INDEX ON trunkline_calls (session) WHERE session IS NOT NULL;
    CREATE INDEX ON trunkline_calls (started);
    CREATE TABLE trunkline_keys (
        key text PRIMARY KEY, call text NOT NULL UNIQUE, digest text, expires timestamptz NOT NULL,
        standing text, ending bytea);
    CREATE INDEX ON trunkline_keys (expires);
    CREATE TABLE trunkline_results (
        ref text PRIMARY KEY, owner text NOT NULL, expires float8 NOT NULL, parts bytea NOT NULL);
    CREATE TABLE trunkline_spent (signature text PRIMARY KEY, expires timestamptz NOT NULL);
    CREATE TABLE trunkline_rates (client text PRIMARY KEY, paid_until float8 NOT NULL);
    """,
)
