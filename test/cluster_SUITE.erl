%% Replication and reclamation among three founders, over each transport.
-module(cluster_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [
    found/1, found/2, open/2, close/1, boot/1, dir/1, isolate/1, heal/0, shift_clock/2, on/2, db/2, db/3, write/3,
    write/4, delete/2, read/2, rows/1, fill/3, key/1, eventually/2, until_status/2, until_read/3, converged/1,
    reclaimed/1, rounds_pass/2, start_load/2, stop_load/1, table/3
]).
-import(sexton_nodes, [until/1, until/2]).

-include("sexton_test.hrl").

suite() -> [{timetrap, {minutes, 3}}].

all() -> [{group, disterl}, {group, partisan}].

groups() ->
    Cases = [
        writes_and_deletes_on_any_member_converge,
        founders_write_before_they_meet,
        members_reconnect_by_themselves,
        a_seed_may_be_any_connected_node,
        w_counts_the_members_that_hold_a_write,
        w_counts_them_when_writes_are_buffered,
        large_values_replicate_whole,
        a_large_batch_is_never_seen_in_part,
        a_delivered_event_advances_the_clock,
        subscribers_see_remote_changes,
        sync_needs_no_timer,
        sync_needs_no_timer_when_writes_are_buffered,
        a_tombstone_outwaits_a_year,
        constant_churn_levels_off,
        the_disk_shrinks_unasked,
        an_idle_cluster_writes_nothing,
        killed_members_keep_acknowledged_writes,
        killed_members_keep_buffered_writes
    ],
    [{disterl, [], Cases}, {partisan, [], Cases}].

init_per_group(Transport, Config) -> sexton_cluster:start(Transport, 3, Config).
end_per_group(_Transport, Config) -> sexton_cluster:stop(Config).
init_per_testcase(_Case, Config) -> sexton_cluster:begin_case(Config).
end_per_testcase(_Case, Config) -> sexton_cluster:end_case(Config).

%%% Replication

writes_and_deletes_on_any_member_converge(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    [write(Node, Key, Node) || {Node, Key} <- [{A, a}, {A, x}, {B, b}, {B, y}, {C, c}, {C, z}]],
    ?assertEqual(6, converged(Nodes)),
    [delete(Node, Key) || {Node, Key} <- [{A, y}, {B, z}, {C, x}]],
    write(C, a, #{overwritten => true}),
    reclaimed(Nodes),
    [?assertEqual(#{a => #{overwritten => true}, b => B, c => C}, rows(Node)) || Node <- Nodes],
    [?assertEqual(Nodes, db(Node, members)) || Node <- Nodes].

founders_write_before_they_meet(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    Alone = fun(Node, Writes) ->
        open(Node, #{members => Nodes}),
        Writes(),
        ?assertEqual({error, timeout}, db(Node, await_ready, [50])),
        close(Node)
    end,
    Alone(A, fun() -> write(A, a, 1), write(A, shared, first), write(A, doomed, 1) end),
    Alone(B, fun() -> write(B, b, 2), delete(B, doomed) end),
    Alone(C, fun() -> write(C, c, 3), write(C, shared, last) end),
    found(Nodes),
    reclaimed(Nodes),
    [?assertEqual({#{a => 1, b => 2, c => 3, shared => last}, []}, {rows(Node), db(Node, strays)}) || Node <- Nodes].

members_reconnect_by_themselves(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    ok = write(A, doomed, 1, #{w => all}),
    isolate(C),
    delete(A, doomed),
    write(B, b, 2),
    write(C, c, 3),
    until_status([A], #{held_by => [C]}),
    ?assertEqual(#{doomed => 1, c => 3}, rows(C)),
    heal(),
    reclaimed(Nodes),
    [?assertEqual({#{b => 2, c => 3}, Nodes}, {rows(Node), db(Node, members)}) || Node <- Nodes].

a_seed_may_be_any_connected_node(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found([A, B]),
    write(A, k, 1),
    sexton_cluster:connect([A, C]),
    open(C, #{seeds => connected}),
    sexton_cluster:until_members(Nodes),
    until_read([C], k, {ok, 1}),
    delete(C, k),
    reclaimed(Nodes),
    ?assertEqual(0, converged(Nodes)).

w_counts_the_members_that_hold_a_write(Config) ->
    check_w(?config(nodes, Config), #{}).

w_counts_them_when_writes_are_buffered(Config) ->
    check_w(?config(nodes, Config), #{durability => buffered}).

check_w([A, B, C] = Nodes, Durability) ->
    %% With no checkpoint timer, only the write itself can make the others sync it.
    Options = Durability#{members => Nodes, compaction_interval => infinity},
    found(Nodes, Options),
    Holders = fun(W, Among) ->
        Value = make_ref(),
        ok = write(A, k, Value, #{w => W}),
        length([Node || Node <- lists:reverse(Among), read(Node, k) =:= {ok, Value}])
    end,
    [?assert(Holders(W, Nodes) >= Least) || {W, Least} <- [{2, 2}, {quorum, 2}, {3, 3}, {all, 3}]],
    ?assertMatch({error, {no_quorum, _}}, write(A, k, 0, #{w => 4})),
    sexton_nodes:kill(C),
    [?assertEqual(2, Holders(W, [A, B])) || W <- [2, quorum]],
    [?assertEqual({error, {no_quorum, [C]}}, write(A, k, W, #{w => W, timeout => 500})) || W <- [3, all]],
    close(B),
    ?assertEqual({error, {no_quorum, [B, C]}}, write(A, k, stands, #{w => quorum, timeout => 100})),
    ?assertEqual({ok, stands}, read(A, k)),
    boot(C),
    [open(Node, Options) || Node <- [B, C]],
    until_read(Nodes, k, {ok, stands}).

large_values_replicate_whole(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    %% One member takes them as they are written, and the other catches up.
    close(C),
    fill(A, [three], 3 bsl 20),
    fill(B, [largest], 16 bsl 20),
    fill(A, [five, six], 5 bsl 20 + 1),
    ?assertEqual(4, converged([A, B])),
    open(C, #{}),
    ?assertEqual(4, converged(Nodes)).

a_large_batch_is_never_seen_in_part(Config) ->
    [A | Readers] = Nodes = ?config(nodes, Config),
    found(Nodes),
    Count = 10000,
    Write = fun(Version) ->
        ok = on(A, fun(Db) ->
            Batch = [{{Db, t}, ?R, key(N), {set, <<Version, 0:4000>>}} || N <- lists:seq(1, Count)],
            sexton:apply_many(Batch, #{w => all, timeout => 30000})
        end)
    end,
    Write(0),
    Check = fun(Db, _) ->
        Version = fun(N) -> {ok, {<<Read, _/binary>>, _}} = sexton:read({Db, t}, ?R, key(N)), Read end,
        Versions = [Version(N) || N <- [1, Count, Count div 2, 1]],
        ?assertEqual(lists:sort(Versions), Versions)
    end,
    Loads = [start_load(Node, Check) || Node <- Readers],
    lists:foreach(Write, lists:seq(1, 4)),
    [stop_load(Load) || Load <- Loads],
    ?assertEqual(Count, converged(Nodes)).

a_delivered_event_advances_the_clock(Config) ->
    [A, B, _] = Nodes = ?config(nodes, Config),
    found(Nodes),
    shift_clock(A, ?HOUR),
    ok = write(A, k, early, #{w => all}),
    {ok, {early, Hlc}} = table(A, read, [key(k)]),
    ?assert(Hlc bsr 16 > os:system_time(millisecond) + ?HOUR div 2),
    ?assert(on(B, fun(Db) -> sexton:tick({Db, t}) end) > Hlc),
    ok = write(B, k, late, #{w => all}),
    [?assertEqual({ok, late}, read(Node, k)) || Node <- Nodes].

subscribers_see_remote_changes(Config) ->
    [A, B, _] = Nodes = ?config(nodes, Config),
    found(Nodes),
    Subscriber = sexton_cluster:idle_subscriber(B),
    ok = write(A, k, 1, #{w => all}),
    ok = write(B, k, 2, #{w => all}),
    delete(A, k),
    reclaimed(Nodes),
    eventually([{remote, {set, 1}}, {local, {set, 2}}, {remote, clear}], fun() ->
        {messages, Messages} = sexton_nodes:call(B, erlang, process_info, [Subscriber, messages]),
        lists:map(fun({sexton, _, #{realm := ?R, key := <<"k">>, op := Op, source := By}}) -> {By, Op} end, Messages)
    end).

%%% Reclamation

sync_needs_no_timer(Config) ->
    sync_by_hand(?config(nodes, Config), #{}).

sync_needs_no_timer_when_writes_are_buffered(Config) ->
    sync_by_hand(?config(nodes, Config), #{durability => buffered}).

sync_by_hand([A | _] = Nodes, Options) ->
    found(Nodes, Options#{sync_interval => infinity, compaction_interval => infinity, reclaim_interval => infinity}),
    delete(A, k),
    ?assertMatch({ok, #{discarded := 0}}, db(A, reclaim)),
    ok = db(A, sync),
    [?assertMatch({ok, #{discarded := 1}}, db(Node, reclaim)) || Node <- Nodes].

a_tombstone_outwaits_a_year(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    ok = write(A, k, 1, #{w => all}),
    sexton_nodes:stop(C),
    delete(A, k),
    boot(C),
    [shift_clock(Node, ?YEAR) || Node <- Nodes],
    ?assertEqual({error, {unreachable, [C]}}, db(A, sync)),
    [?assertMatch({ok, #{discarded := 0}}, db(Node, reclaim)) || Node <- [A, B]],
    [?assertMatch(#{tombstones := 1, held_by := [C]}, db(Node, status)) || Node <- [A, B]],
    open(C, #{}),
    reclaimed(Nodes),
    [?assertEqual({error, not_found}, read(Node, k)) || Node <- Nodes].

constant_churn_levels_off(Config) ->
    [A | _] = Nodes = ?config(nodes, Config),
    found(Nodes, #{memory_budget => 16 bsl 20}),
    {Batch, Size, Total} = {50, 2048, 48000},
    Churn = fun(Node) ->
        fun(Db, Round) ->
            Keys = [key({Node, Round, N}) || N <- lists:seq(1, Batch)],
            Options = #{w => all, timeout => 30000},
            ok = sexton:apply_many([{{Db, t}, ?R, Key, {set, crypto:strong_rand_bytes(Size)}} || Key <- Keys], Options),
            ok = sexton:apply_many([{{Db, t}, ?R, Key, clear} || Key <- Keys], Options),
            ok = sexton:put({Db, t}, ?R, key(Node), Round * Batch)
        end
    end,
    Loads = [start_load(Node, Churn(Node)) || Node <- Nodes],
    Samples = sample_until(A, Total, fun() -> lists:sum([Keys || Node <- Nodes, {ok, Keys} <- [read(A, Node)]]) end),
    [stop_load(Load) || Load <- Loads],
    {Early, Late} = lists:partition(fun(#{keys := Keys}) -> Keys < Total div 2 end, Samples),
    Peak = fun(What, Among) -> lists:max([map_get(What, Sample) || Sample <- Among]) end,
    ct:log("~p", [[{What, Peak(What, Early), Peak(What, Late)} || What <- [tombstones, history, disk_bytes, memory]]]),
    %% What never levelled off would reach three times its limit, or more.
    Limits = [{tombstones, Total div 3}, {history, 2 * Total div 3}, {disk_bytes, Total * Size div 3}],
    ?assertEqual([], [{What, Peak(What, Late), Limit} || {What, Limit} <- Limits, Peak(What, Late) > Limit]),
    ?assert(Peak(memory, Late) - Peak(memory, Early) < Total div 2 * Size div 3),
    reclaimed(Nodes),
    ?assertEqual(length(Nodes), converged(Nodes)).

sample_until(Node, Total, Progress) ->
    Before = Progress(),
    until(fun() -> Progress() >= Before + Total div 50 end),
    Sample = (db(Node, status))#{keys => Before, memory => sexton_nodes:call(Node, fun sexton_usage:memory/0)},
    [Sample | if Before < Total -> sample_until(Node, Total, Progress); true -> [] end].

the_disk_shrinks_unasked(Config) ->
    [A, B, _] = Nodes = ?config(nodes, Config),
    found(Nodes),
    {Keys, Bytes} = {lists:seq(1, 20000), 200000000},
    Sizes = fun() -> [sexton_files:size_of(dir(Node)) || Node <- Nodes] end,
    fill(A, Keys, Bytes div length(Keys)),
    reclaimed(Nodes),
    ?assert(lists:min(Sizes()) >= Bytes),
    fill(B, Keys, clear),
    until(fun() -> lists:max(Sizes()) < Bytes div 20 orelse Sizes() end, 60000),
    ?assertEqual(0, converged(Nodes)).

an_idle_cluster_writes_nothing(Config) ->
    [A, B, _] = Nodes = ?config(nodes, Config),
    found(Nodes, #{retirement_interval => 200}),
    [write(A, Key, 1) || Key <- [kept, doomed]],
    delete(A, doomed),
    reclaimed(Nodes),
    Contents = fun() -> [{File, erlang:phash2(file:read_file(File))} || Node <- Nodes, File <- files(Node)] end,
    %% The last reports may still be landing. After them, every timer fires many times and changes no file.
    eventually([], fun() ->
        Before = Contents(),
        rounds_pass({A, B}, 1500),
        Contents() -- Before
    end),
    Idle = Contents(),
    write(A, kept, 2),
    ?assertNotEqual(Idle, Contents()).

files(Node) ->
    sexton_files:files(dir(Node)).

%%% Crashes

killed_members_keep_acknowledged_writes(Config) ->
    kill_under_load(?config(nodes, Config), #{}).

killed_members_keep_buffered_writes(Config) ->
    kill_under_load(?config(nodes, Config), #{durability => buffered}).

kill_under_load(Nodes, Options) ->
    found(Nodes, Options),
    Writers = [{Node, Writer} || Node <- Nodes, Writer <- [1, 2, 3]],
    [start_load(Node, acknowledging(Writer)) || {Node, _} = Writer <- Writers],
    %% One after another, so that the survivors write on past each death.
    lists:foreach(
        fun(Victim) ->
            Targets = [{Writer, acknowledged(Writer) + 50} || {Node, _} = Writer <- Writers, Node =:= Victim],
            [until(fun() -> acknowledged(Writer) >= Target end) || {Writer, Target} <- Targets],
            sexton_nodes:kill(Victim)
        end,
        Nodes
    ),
    %% Each is opened alone first, so that no peer can make up for its disk.
    lists:foreach(
        fun(Node) ->
            boot(Node),
            open(Node, Options),
            [assert_holds(Node, Writer) || {Own, _} = Writer <- Writers, Own =:= Node],
            close(Node)
        end,
        Nodes
    ),
    found(Nodes, Options),
    reclaimed(Nodes),
    converged(Nodes),
    [assert_holds(hd(Nodes), Writer) || Writer <- Writers].

%% A byte in a file for each acknowledged step, since that outlives the VM.
acknowledging(Writer) ->
    Tally = tally(Writer),
    fun(Db, N) ->
        [ok = sexton:put({Db, t}, ?R, key({Writer, N, Fate}), N) || Fate <- [kept, doomed]],
        ok = sexton:delete({Db, t}, ?R, key({Writer, N, doomed})),
        ok = file:write_file(Tally, ".", [append, raw])
    end.

tally({Node, Writer}) ->
    lists:concat([dir(Node), ".", Writer]).

acknowledged(Writer) ->
    filelib:file_size(tally(Writer)).

assert_holds(Node, Writer) ->
    Steps = lists:seq(1, acknowledged(Writer)),
    Wrong = on(Node, fun(Db) ->
        Has = fun(Key) -> element(1, sexton:read({Db, t}, ?R, key(Key))) =:= ok end,
        [N || N <- Steps, not Has({Writer, N, kept}) orelse Has({Writer, N, doomed})]
    end),
    ?assertEqual([], Wrong, {Node, Writer}).
