%% Sexton as the benchmarks use it: the public API, with default options unless a row names others.
-module(bench_sexton).

-export([name/0, db/0, realm/0, status/2, start/3, ready/1, join/1, table/0, settle/1, stop/0]).
-export([put/3, put_all/3, put_async/3, put_many/2, delete/2, delete_async/2, await/1, read/2, fold/3]).
-export([bury/2, sweep/1]).

-define(DB, bench).
-define(REALM, <<"r">>).
-define(PATIENCE, 600000).
%% A flush or a compaction that the load has made due begins within this time.
-define(QUIET_MILLIS, 1500).

name() -> "Sexton".

db() -> ?DB.

realm() -> ?REALM.

status(Node, Key) -> map_get(Key, sexton_nodes:call(Node, sexton, status, [?DB])).

start(Dir, Members, Options) ->
    Founders = case Members of [_, _ | _] -> Members; _ -> [] end,
    {ok, _} = sexton:open(?DB, Options#{dir => Dir, members => Founders}),
    ok.

ready([_]) -> ok;
ready(_Members) -> sexton:await_ready(?DB, ?PATIENCE).

join(Sponsor) ->
    {ok, _} = sexton:join(?DB, Sponsor),
    ok.

table() ->
    {ok, Table} = sexton:open_table(?DB, rows),
    Table.

settle(_Table) ->
    ok = sexton:sync(?DB),
    {ok, _} = sexton:compact(?DB),
    _ = bench_timing:steady(?QUIET_MILLIS, fun() -> map_get(disk_bytes, sexton:status(?DB)) end),
    ok.

stop() -> sexton:close(?DB).

put(Table, Key, Value) -> sexton:put(Table, ?REALM, Key, Value).

%% The long timeout is for a put behind a backlog.
put_all(Table, Key, Value) -> sexton:put(Table, ?REALM, Key, Value, #{w => all, timeout => ?PATIENCE}).

put_async(Table, Key, Value) -> sexton:apply_async(Table, ?REALM, Key, {set, Value}).

put_many(Table, Rows) -> sexton:apply_many([{Table, ?REALM, Key, {set, Value}} || {Key, Value} <- Rows]).

delete(Table, Key) -> sexton:delete(Table, ?REALM, Key).

delete_async(Table, Key) -> sexton:apply_async(Table, ?REALM, Key, clear).

await(Table) -> sexton:await(Table).

read(Table, Key) ->
    case sexton:read(Table, ?REALM, Key) of
        {ok, {Value, _}} -> Value;
        {error, not_found} -> not_found
    end.

fold(Table, Fun, Initial) ->
    Visit = fun({Key, Value, _}, Acc) -> Fun(Key, Value, Acc) end,
    {ok, Result} = sexton:fold(Table, ?REALM, <<>>, infinity, Visit, Initial),
    Result.

bury(Table, Keys) -> sexton:apply_many([{Table, ?REALM, Key, clear} || Key <- Keys]).

sweep(_Table) ->
    {ok, #{discarded := Discarded}} = sexton:reclaim(?DB),
    Discarded.
