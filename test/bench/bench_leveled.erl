%% leveled at its fastest for small rows: `head_only', one entry a row, no compression and no fsync.
-module(bench_leveled).

-export([name/0, is_present/0, start/3, ready/1, table/0, settle/1, stop/0]).
-export([put/3, put_many/2, await/1, read/2, fold/3, bury/2, sweep/1, write/2]).

-define(BUCKET, <<"rows">>).
-define(PART, <<>>).
-define(HEAD_TAG, h).

name() -> "leveled".

is_present() -> code:which(leveled_bookie) =/= non_existing.

start(Dir, _Nodes, _Options) ->
    {ok, Bookie} = leveled_bookie:book_plainstart([
        {root_path, Dir}, {head_only, with_lookup}, {cache_size, 2000}, {sync_strategy, none},
        {compression_method, none}, {log_level, error}
    ]),
    persistent_term:put(?MODULE, Bookie).

ready(_Nodes) -> ok.

table() -> persistent_term:get(?MODULE).

settle(_Bookie) -> ok.

stop() -> leveled_bookie:book_close(table()).

put(Bookie, Key, Value) -> put_many(Bookie, [{Key, Value}]).

put_many(Bookie, Rows) -> write(Bookie, [{add, ?BUCKET, Key, ?PART, Value} || {Key, Value} <- Rows]).

%% It does not slow down when leveled asks it to.
write(Bookie, Entries) ->
    case leveled_bookie:book_mput(Bookie, Entries) of
        Accepted when Accepted =:= ok; Accepted =:= pause -> ok
    end.

await(_Bookie) -> ok.

read(Bookie, Key) ->
    case leveled_bookie:book_headonly(Bookie, ?BUCKET, Key, ?PART) of
        {ok, Value} -> Value;
        not_found -> not_found
    end.

fold(Bookie, Fun, Initial) ->
    Step = fun(_, {Key, _}, Value, Acc) -> Fun(Key, Value, Acc) end,
    {async, Run} = leveled_bookie:book_headfold(Bookie, ?HEAD_TAG, {Step, Initial}, false, true, false),
    Run().

bury(Bookie, Keys) -> put_many(Bookie, [{Key, deleted} || Key <- Keys]).

sweep(Bookie) ->
    Keys = fold(Bookie, fun(Key, deleted, Dead) -> [Key | Dead]; (_, _, Dead) -> Dead end, []),
    Remove = fun(Some) -> write(Bookie, [{remove, ?BUCKET, Key, ?PART, null} || Key <- Some]) end,
    ok = bench_rows:batches(Remove, Keys),
    length(Keys).
