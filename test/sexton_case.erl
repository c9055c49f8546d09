%% What the single-node suites share. A case may open the databases `db' and `other'; both are closed after it.
-module(sexton_case).

-export([on_both_storages/1, set_storage/2, setup/1, cleanup/1, quick_or_long/2]).
-export([dir/1, dir/2, open/1, open/2, table/1, table/2, table/3, value/2, pairs/1, key/1, each_key/3, status/1]).
-export([applier/1, kill_applier/0, kill/1, while_suspended/1, in_background/1, result/1, elsewhere/1]).
-export([assert_badarg/2, assert_mentions/2, reopen/1, reopen/2]).
-export([start_owner/2, in_own_vm/1, around_a_sweep/1, assert_disk_shrinks/2]).

-include("sexton_test.hrl").

on_both_storages(Cases) ->
    [{disk, [], Cases}, {memory, [], Cases}].

set_storage(Storage, Config) ->
    [{storage, Storage} | Config].

setup(Config) ->
    Scratch = filename:join(?config(priv_dir, Config), integer_to_list(erlang:unique_integer([positive]))),
    ok = filelib:ensure_path(Scratch),
    %% Cases that kill a process or stop the application would fill the console with OTP's reports.
    ok = logger:add_primary_filter(?MODULE, {fun logger_filters:domain/2, {stop, sub, [otp]}}),
    [{scratch, Scratch} | Config].

cleanup(Config) ->
    ok = logger:remove_primary_filter(?MODULE),
    lists:foreach(fun sexton:close/1, [db, other]),
    ok = sexton_nif:shift_clock(0),
    ok = file:del_dir_r(?config(scratch, Config)).

%% `make soak' runs the suites that call this, in their long form.
quick_or_long(Quick, Long) ->
    case os:getenv("SOAK") of
        "1" -> Long;
        _ -> Quick
    end.

dir(Config) ->
    dir(Config, "db").

dir(Config, Name) ->
    filename:join(?config(scratch, Config), Name).

open(Config) ->
    open(Config, #{}).

%% Nothing is swept or trimmed unless the case asks for it.
open(Config, Options) ->
    Defaults = #{
        dir => dir(Config),
        storage => proplists:get_value(storage, Config, disk),
        reclaim_interval => infinity,
        compaction_interval => infinity
    },
    {ok, Db} = sexton:open(db, maps:merge(Defaults, Options)),
    Db.

reopen(Config) ->
    reopen(Config, #{}).

reopen(Config, Options) ->
    ok = sexton:close(db),
    open(Config, Options).

%% A table in the open database, named after its CRDT.
table(Crdt) ->
    {ok, Table} = sexton:open_table(db, Crdt, #{crdt => Crdt}),
    Table.

table(Config, Crdt) ->
    table(Config, Crdt, #{}).

table(Config, Crdt, Options) ->
    open(Config, Options),
    table(Crdt).

value(Table, Key) ->
    case sexton:read(Table, ?R, Key) of
        {ok, {Value, _}} -> Value;
        {error, not_found} -> not_found
    end.

pairs({ok, Rows}) ->
    [{Key, Value} || {Key, Value, _} <- Rows].

key(N) ->
    <<N:32>>.

%% Applies `Op(N)' to the keys 1 to `Count'.
each_key(Table, Count, Op) ->
    lists:foreach(fun(N) -> ok = sexton:apply_async(Table, ?R, key(N), Op(N)) end, lists:seq(1, Count)),
    ok = sexton:await(Table, #{timeout => infinity}).

status(Key) ->
    maps:get(Key, sexton:status(db)).

applier(Db) ->
    whereis(sexton_registry:process(Db, applier)).

kill_applier() ->
    kill(applier(db)).

%% Returns once the process has gone.
kill(Pid) ->
    Monitor = monitor(process, Pid),
    exit(Pid, kill),
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%% Runs `Fun' while nothing leaves the applier's queue.
while_suspended(Fun) ->
    Applier = applier(db),
    ok = sys:suspend(Applier),
    try Fun() after sys:resume(Applier) end.

in_background(Fun) ->
    spawn_monitor(fun() -> exit({returned, Fun()}) end).

result({Pid, Monitor}) ->
    receive
        {'DOWN', Monitor, _, Pid, {returned, Result}} -> Result;
        {'DOWN', Monitor, _, Pid, Crash} -> error(Crash)
    end.

%% Runs `Fun' in a process that has ended by the time this returns.
elsewhere(Fun) ->
    result(in_background(Fun)).

%% Opens a database as a user's supervisor would, but nothing restarts it.
start_owner(Name, Options) ->
    #{start := {Module, Function, Arguments}} = sexton:child_spec(Options#{name => Name}),
    Started = apply(Module, Function, Arguments),
    [unlink(Owner) || {ok, Owner} <- [Started]],
    Started.

%% That VM has no distribution, and ends by `kill -9'.
in_own_vm(Fun) ->
    Node = sexton_nodes:start_undistributed(hd(sexton_nodes:names(1))),
    ok = sexton_nodes:call(Node, logger, set_primary_config, [level, critical]),
    try sexton_nodes:call(Node, Fun) after sexton_nodes:kill(Node) end.

around_a_sweep(Check) ->
    Check(),
    {ok, _} = sexton:reclaim(db),
    Check().

%% Loads 60 MB, which must then leave the directory after `Remove(Rows)' alone.
assert_disk_shrinks(Table, Remove) ->
    {Rows, Size} = {6000, 10000},
    each_key(Table, Rows, fun(_) -> {set, crypto:strong_rand_bytes(Size)} end),
    ?assert(status(disk_bytes) >= Rows * Size),
    Remove(Rows),
    sexton_nodes:until(fun() -> Bytes = status(disk_bytes), Bytes < Rows * Size div 20 orelse Bytes end, 60000).

%% `Cause' must show in what the shell would print, above the stack trace.
assert_badarg(Cause, Fun) ->
    try Fun() of
        Result -> error({no_badarg, Cause, Result})
    catch
        error:badarg:Stack ->
            [_ | Causes] = string:split(erl_error:format_exception(error, badarg, Stack), "***"),
            assert_mentions([Cause], [hd(string:split(Text, "\n")) || Text <- Causes])
    end.

%% An atom stands for its name.
assert_mentions(Phrases, Text) ->
    Spelled = [if is_atom(Phrase) -> atom_to_binary(Phrase); true -> Phrase end || Phrase <- Phrases],
    Missing = [Phrase || Phrase <- Spelled, string:find(Text, Phrase) =:= nomatch],
    ?assertEqual([], Missing, unicode:characters_to_list(Text)).
