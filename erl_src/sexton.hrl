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

%% The native side enforces these. They also stop a caller from encoding what is sure to be refused.
-define(VALUE_LIMIT, (16 bsl 20)).
-define(BATCH_LIMIT, (256 bsl 20)).
