%% mnesia at its fastest on disk: `disc_copies', `ordered_set', dirty operations, and no log dump during a trial.
-module(bench_mnesia).

-export([name/0, is_present/0, start/3, ready/1, join/1, table/0, settle/1, stop/0]).
-export([put/3, put_all/3, put_async/3, put_many/2, delete/2, delete_async/2, await/1, read/2, fold/3]).
-export([bury/2, sweep/1]).

-define(TABLE, rows).

name() -> "mnesia".

is_present() -> true.

start(Dir, _Members, _Options) ->
    Settings = [{dir, Dir}, {dump_log_write_threshold, 1 bsl 30}, {dump_log_time_threshold, timer:hours(1)}],
    ok = application:set_env([{mnesia, Settings}]),
    mnesia:start().

ready([First | _]) ->
    case lists:member(?TABLE, mnesia:system_info(tables)) of
        true ->
            mnesia:wait_for_tables([?TABLE], infinity);
        false when node() =:= First ->
            schema_to_disk(),
            {atomic, ok} = mnesia:create_table(?TABLE, [{type, ordered_set}, {disc_copies, [node()]}]),
            ok;
        false ->
            join(First)
    end.

join(Sponsor) ->
    {ok, [_ | _]} = mnesia:change_config(extra_db_nodes, [Sponsor]),
    schema_to_disk(),
    {atomic, ok} = mnesia:add_table_copy(?TABLE, node(), disc_copies),
    mnesia:wait_for_tables([?TABLE], infinity).

schema_to_disk() ->
    {atomic, ok} = mnesia:change_table_copy_type(schema, node(), disc_copies).

table() -> ?TABLE.

%% A first dump only moves the log into the table's own log. A second, after a write, makes the image that loads fast.
settle(Table) ->
    {Key, Value} = bench_rows:row(1),
    [dumped = begin ok = put_all(Table, Key, Value), mnesia:dump_log() end || _ <- [first, second]],
    ok.

stop() ->
    stopped = mnesia:stop(),
    ok.

put(Table, Key, Value) ->
    ok = put_async(Table, Key, Value),
    await(Table).

put_all(Table, Key, Value) -> mnesia:sync_dirty(fun mnesia:write/1, [{Table, Key, Value}]).

put_async(Table, Key, Value) -> mnesia:dirty_write({Table, Key, Value}).

put_many(Table, Rows) -> lists:foreach(fun({Key, Value}) -> ok = put_async(Table, Key, Value) end, Rows).

delete(Table, Key) ->
    ok = delete_async(Table, Key),
    await(Table).

delete_async(Table, Key) -> mnesia:dirty_delete(Table, Key).

await(_Table) -> mnesia:sync_log().

read(Table, Key) ->
    case mnesia:dirty_read(Table, Key) of
        [{_, _, Value}] -> Value;
        [] -> not_found
    end.

fold(Table, Fun, Initial) ->
    Step = fun({_, Key, Value}, Acc) -> Fun(Key, Value, Acc) end,
    mnesia:async_dirty(fun() -> pages(mnesia:select(Table, [{'_', [], ['$_']}], 1000, read), Step, Initial) end).

pages('$end_of_table', _Fun, Acc) -> Acc;
pages({Rows, Next}, Fun, Acc) -> pages(mnesia:select(Next), Fun, lists:foldl(Fun, Acc, Rows)).

%% mnesia has no tombstones, so a program that needs them writes a marker, and later looks for the markers.
bury(Table, Keys) -> put_many(Table, [{Key, deleted} || Key <- Keys]).

sweep(Table) ->
    Keys = mnesia:dirty_select(Table, [{{Table, '$1', deleted}, [], ['$1']}]),
    lists:foreach(fun(Key) -> ok = delete_async(Table, Key) end, Keys),
    Keys =:= [] orelse (ok = await(Table)),
    length(Keys).
