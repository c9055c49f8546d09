-record(sexton_db, {
    name :: atom(),
    native :: sexton_nif:database(),
    options :: sexton_options:database()
}).

-record(sexton_table, {
    native :: sexton_nif:database(),
    id :: binary(),
    crdt :: sexton:crdt(),
    name :: atom(),
    db :: atom()
}).

-define(TIMEOUT, 5000).
