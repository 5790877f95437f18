-- Format 1. A commit costs a write for each page that it dirties, so the tables are laid out for a
-- commit to many channels to dirty few pages: nothing is indexed by channel for every message.

-- Every message, in order of arrival. A channel is a chain through `previous`, from its head backward.
CREATE TABLE log (
    position INTEGER PRIMARY KEY, -- never used twice
    previous INTEGER NOT NULL,    -- the position of the channel's message before this one, or 0
    seq      INTEGER NOT NULL,
    mark     INTEGER NOT NULL,
    time     INTEGER NOT NULL,
    channel  TEXT NOT NULL,
    id       TEXT NOT NULL,
    author   TEXT,                -- the message's `from`
    kind     TEXT,
    target   TEXT,                -- the cursor that an `erase` entry names
    data     TEXT NOT NULL
) STRICT;

-- Every 64th message of each channel, so that a walk along its chain can start near any message.
CREATE TABLE landmarks (
    channel  TEXT NOT NULL,
    seq      INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (channel, seq)
) STRICT, WITHOUT ROWID;

-- The head columns are saved in bulk and cover the log up to progress.heads_through.
-- Newer heads are in memory, and are found again in the rest of the log after a crash.
CREATE TABLE channels (
    name          TEXT PRIMARY KEY,
    head_seq      INTEGER NOT NULL,
    head_mark     INTEGER NOT NULL,
    head_position INTEGER NOT NULL,
    head_time     INTEGER NOT NULL,
    floor_seq     INTEGER NOT NULL DEFAULT 0,
    floor_mark    INTEGER NOT NULL DEFAULT 0,
    cleared_seq   INTEGER NOT NULL DEFAULT 0, -- rows up to here are out of the log; behind the floor after a deletion
    oldest_time   INTEGER NOT NULL            -- no message above the floor is older
) STRICT, WITHOUT ROWID;

-- The id leads the key, so that ids that begin with the time are appended at one end.
CREATE TABLE dedupe (
    id      TEXT NOT NULL,
    channel TEXT NOT NULL,
    sender  TEXT NOT NULL,    -- '' for the backend
    digest  INTEGER NOT NULL, -- the first 8 bytes of the SHA-256 of data, a newline and author; big-endian
    seq     INTEGER NOT NULL,
    mark    INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    PRIMARY KEY (id, channel, sender)
) STRICT, WITHOUT ROWID;

-- Where each tap is behind. Like the saved heads, this covers the log up to progress.heads_through.
CREATE TABLE backlog (
    tap     TEXT NOT NULL,
    channel TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    mark    INTEGER NOT NULL,
    PRIMARY KEY (tap, channel)
) STRICT, WITHOUT ROWID;

-- The taps of the last start, which are those that the rest of the log is owed to after a crash.
CREATE TABLE taps (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- What is no log, such as presence. Each table's user says what its rows mean.
CREATE TABLE rows (
    name  TEXT NOT NULL, -- the table's
    grp   TEXT NOT NULL,
    key   TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (name, grp, key)
) STRICT, WITHOUT ROWID;

-- One row.
CREATE TABLE progress (
    heads_through INTEGER NOT NULL,
    dedupe_cutoff INTEGER NOT NULL, -- no dedupe record is older
    probes        INTEGER NOT NULL  -- counts the writes that only test whether writing works again
) STRICT;
