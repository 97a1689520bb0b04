"""The store's format. Its version is the number of migrations, and a released one is never edited."""

APPLICATION_ID = 0x54524E4B

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE calls (
            seq INTEGER PRIMARY KEY, id TEXT NOT NULL, gateway TEXT NOT NULL, session TEXT,
            name TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, digest TEXT,
            started REAL NOT NULL, ended REAL, delivered TEXT, arguments BLOB, ending BLOB)""",
        "CREATE INDEX calls_by_session ON calls (session) WHERE session IS NOT NULL",
        """CREATE TABLE keys (
            key TEXT PRIMARY KEY, call INTEGER NOT NULL, expires REAL NOT NULL, ending BLOB)""",
        "CREATE INDEX keys_by_expiry ON keys (expires)",
        "CREATE INDEX keys_by_call ON keys (call)",
        """CREATE TABLE grants (
            id TEXT PRIMARY KEY, project TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL,
            granted REAL NOT NULL)""",
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, engine TEXT NOT NULL, cwd TEXT NOT NULL, title TEXT,
            updated REAL NOT NULL, state BLOB NOT NULL)""",
        "CREATE INDEX sessions_by_age ON sessions (updated)",
        "CREATE TABLE deleted_sessions (id TEXT PRIMARY KEY)",
        "CREATE TABLE journal (seq INTEGER PRIMARY KEY, session TEXT NOT NULL, events BLOB NOT NULL)",
        "CREATE INDEX journal_by_session ON journal (session)",
    ),
    (
        """CREATE TABLE results (
            ref TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL, parts BLOB NOT NULL)""",
        "CREATE INDEX results_by_expiry ON results (expires)",
        "CREATE INDEX results_by_owner ON results (owner)",
        """CREATE TABLE roster_changes (
            seq INTEGER PRIMARY KEY, source TEXT NOT NULL, moment REAL NOT NULL, difference BLOB NOT NULL)""",
        "ALTER TABLE calls ADD COLUMN client TEXT",
        "ALTER TABLE calls ADD COLUMN standing TEXT",
        "ALTER TABLE calls ADD COLUMN finding BLOB",
        """UPDATE calls SET standing = CASE
            WHEN delivered = 'unknown' OR NOT (
                json_extract(CAST(ending AS TEXT), '$.failure.safeToRetry')
                OR json_extract(CAST(ending AS TEXT), '$.failure.kind') = 'server_error') THEN 'in_doubt'
            ELSE json_extract(CAST(ending AS TEXT), '$.status') END
            WHERE json_valid(CAST(ending AS TEXT))""",
    ),
)
