-- A ledger in format 1, written at 1728000000. Every release must open it: never edit it.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE pages (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        per TEXT NOT NULL,
        by_label TEXT NOT NULL,
        label TEXT NOT NULL,
        window INTEGER NOT NULL,
        used INTEGER NOT NULL,
        amount INTEGER NOT NULL,
        keep_until REAL NOT NULL,
        UNIQUE (name, per, by_label, label, window)
    );
INSERT INTO "pages" VALUES(1,'daily','day','','',20000,250000000,5000000000,1728259200.0);
INSERT INTO "pages" VALUES(2,'monthly-by-customer','month','customer','f9ea12f4a8e65707ab88',657,300000000,50000000000,1736035200.0);
CREATE TABLE shares (
        page INTEGER NOT NULL REFERENCES pages ON DELETE CASCADE,
        share TEXT NOT NULL,
        version INTEGER NOT NULL,
        amount INTEGER NOT NULL,
        held INTEGER NOT NULL,
        since REAL NOT NULL,
        pid INTEGER NOT NULL,
        PRIMARY KEY (page, share)
    ) WITHOUT ROWID;
INSERT INTO "shares" VALUES(1,'a',1,250000000,0,1728000000.0,1);
INSERT INTO "shares" VALUES(2,'a',1,300000000,50000000,1728000000.0,1);
CREATE INDEX pages_by_age ON pages (keep_until);
COMMIT;
