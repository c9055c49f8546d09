%% Processes that are killed in mid-call leave the database working, and no other caller waiting.
-module(killed_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [applier/1, kill/1]).

-include("sexton_test.hrl").

-define(TABLE, {killed, t}).

suite() -> [{timetrap, {minutes, 2}}].

all() ->
    [
        a_killed_writer,
        a_killed_applier_with_a_full_queue,
        a_killed_owner,
        each_worker_killed,
        callers_killed_in_every_call,
        a_killed_opener_or_closer,
        a_killed_supervisor_is_restarted,
        the_killed_application
    ].

init_per_testcase(Case, Config) ->
    Options = #{dir => filename:join(?config(priv_dir, Config), Case), tables => [t]},
    {ok, Owner} = sexton_case:start_owner(killed, Options),
    sexton_case:setup([{owner, Owner}, {options, Options} | Config]).

end_per_testcase(_Case, Config) ->
    sexton:close(killed),
    sexton_case:cleanup(Config).

%% A killed caller's native call runs on, and queues its write when it can no longer send a message.
a_killed_writer(_Config) ->
    Value = rand:bytes(15 bsl 20),
    Landed = fun() ->
        {Writer, Monitor} = spawn_monitor(fun() -> sexton:put(?TABLE, <<>>, <<"large">>, Value) end),
        in_call(Writer, Monitor, {sexton_nif, write_heavy, 5}),
        %% A head start, since a call that has not begun is dropped.
        _ = erlang:md5(binary:part(Value, 0, 1 bsl 20)),
        exit(Writer, kill),
        _ = erlang:md5(Value),
        ?assertEqual(ok, sexton:put(?TABLE, <<>>, <<"small">>, 1)),
        element(1, sexton:read(?TABLE, <<>>, <<"large">>)) =:= ok andalso
            ok =:= sexton:delete(?TABLE, <<>>, <<"large">>)
    end,
    [sexton_nodes:until(Landed) || _ <- lists:seq(1, 3)].

a_killed_applier_with_a_full_queue(_Config) ->
    Writers = writers(30, 20),
    [
        begin
            Applier = applier(killed),
            ok = sexton:await(?TABLE),
            exit(Applier, kill),
            sexton_nodes:until(fun() -> not lists:member(applier(killed), [Applier, undefined]) end)
        end
     || _ <- lists:seq(1, 5)
    ],
    ?assertEqual([ok], lists:usort(lists:append(lists:map(fun results/1, Writers)))).

a_killed_owner(Config) ->
    ok = sys:suspend(applier(killed)),
    [{Dead, _} | Live] = Writers = writers(2, 1),
    [sexton_nodes:until(fun() -> process_info(Pid, status) =:= {status, waiting} end) || {Pid, _} <- Writers],
    [exit(Pid, kill) || Pid <- [Dead, applier(killed), ?config(owner, Config)]],
    ?assertEqual([[ok]], lists:map(fun results/1, Live)),
    sexton_nodes:until(fun() -> sexton:read(?TABLE, <<>>, <<"k">>) =:= {error, closed} end),
    ?assertMatch({ok, _}, sexton:open(killed, ?config(options, Config))).

each_worker_killed(Config) ->
    Owner = ?config(owner, Config),
    Writers = writers(4, 50),
    [exit(Pid, kill) || _ <- lists:seq(1, 5), {_, Pid, _, _} <- supervisor:which_children(Owner), is_pid(Pid)],
    ?assertEqual([ok], lists:usort(lists:append(lists:map(fun results/1, Writers)))),
    {ok, Ref} = sexton:subscribe(?TABLE),
    ok = sexton:delete(?TABLE, <<>>, <<"k">>),
    receive {sexton, Ref, #{op := clear}} -> ok end,
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(killed)).

callers_killed_in_every_call(Config) ->
    [ok] = results(hd(writers(1, 1))),
    Calls = [
        fun() -> sexton:read(?TABLE, <<>>, <<"k">>) end,
        fun() -> sexton:list(?TABLE, <<>>) end,
        fun() -> sexton:apply_async(?TABLE, <<>>, <<"gone">>, clear), sexton:await(?TABLE) end,
        fun() -> sexton:reclaim(killed) end,
        fun() -> sexton:status(killed) end,
        fun() -> {ok, Ref} = sexton:subscribe(?TABLE), sexton:unsubscribe(Ref) end,
        fun() -> sexton:backup(killed, sexton_case:dir(Config, integer_to_list(erlang:unique_integer()))) end
    ],
    [kill_in_passing(fun Again() -> Call(), Again() end) || _ <- lists:seq(1, 20), Call <- Calls],
    ?assertEqual([ok], results(hd(writers(1, 1)))),
    ?assertMatch({ok, _}, sexton:reclaim(killed)),
    ?assertMatch(#{state := ready, tombstones := 0}, sexton:status(killed)),
    ok = sexton:close(killed),
    ?assertMatch({ok, _}, sexton:open(killed, ?config(options, Config))).

%% The call either took effect or did not, so repeating it settles the matter.
a_killed_opener_or_closer(Config) ->
    Options = ?config(options, Config),
    [
        begin
            kill_in_passing(fun() -> sexton:close(killed) end),
            ok = sexton:close(killed),
            kill_in_passing(fun() -> sexton:open(killed, Options) end),
            ?assertMatch({Tag, Why} when Tag =:= ok; Why =:= already_open, sexton:open(killed, Options)),
            ?assertEqual(ok, sexton:put(?TABLE, <<>>, <<"k">>, N))
        end
     || N <- lists:seq(1, 20)
    ].

%% Its workers outlive it for a moment, under the names that its successor needs.
a_killed_supervisor_is_restarted(Config) ->
    ok = sexton:close(killed),
    {ok, _} = sexton:open(killed, ?config(options, Config)),
    {ok, Bystander} = sexton:open(other, #{storage => memory}),
    {ok, _} = sexton:open_table(killed, watched),
    {ok, Ref} = sexton:subscribe({killed, watched}),
    [
        begin
            ok = sexton:put(?TABLE, <<>>, <<"round">>, N),
            Writers = writers(10, 5),
            Feed = whereis(sexton_registry:process(killed, feed)),
            true = erlang:suspend_process(Feed),
            kill(whereis(sexton_registry:process(killed, sup))),
            ?assertEqual([], lists:usort(lists:flatmap(fun results/1, Writers)) -- [ok, {error, closed}]),
            sexton_nodes:until(fun() -> element(1, sexton:read(?TABLE, <<>>, <<"round">>)) =:= ok end),
            ?assertMatch({ok, {N, _}}, sexton:read(?TABLE, <<>>, <<"round">>)),
            receive {sexton, Ref, reset} -> ok end,
            %% The supervisor answers once it has started every worker.
            _ = supervisor:which_children(sexton_sup)
        end
     || N <- lists:seq(1, 5)
    ],
    ok = sexton:put({killed, watched}, <<>>, <<"k">>, 1),
    receive {sexton, Ref, #{op := {set, 1}}} -> ok end,
    ?assertMatch(#{state := ready}, sexton:status(Bystander)).

the_killed_application(Config) ->
    Options = ?config(options, Config),
    ok = sexton:close(killed),
    {ok, _} = sexton:open(killed, Options),
    ok = sexton:put(?TABLE, <<>>, <<"before">>, 1),
    Writers = writers(10, 5),
    kill(whereis(sexton_sup)),
    sexton_nodes:until(fun() -> case sexton:open(killed, Options) of {ok, _} -> true; {error, _} -> false end end),
    ?assertEqual([], lists:usort(lists:flatmap(fun results/1, Writers)) -- [ok, {error, closed}]),
    ?assertMatch({ok, {1, _}}, sexton:read(?TABLE, <<>>, <<"before">>)).

%% Kills a process a moment after it has begun on `Fun'.
kill_in_passing(Fun) ->
    Self = self(),
    Pid = spawn(fun() -> Self ! begun, Fun() end),
    receive begun -> erlang:md5(<<0:(rand:uniform(500000) * 8)>>) end,
    kill(Pid).

writers(Count, Puts) ->
    Value = rand:bytes(200000),
    Put = fun() -> sexton:put(?TABLE, <<>>, <<"k">>, Value, #{timeout => 30000}) end,
    Write = fun() -> exit([Put() || _ <- lists:seq(1, Puts)]) end,
    [spawn_monitor(Write) || _ <- lists:seq(1, Count)].

results({_, Monitor}) ->
    receive {'DOWN', Monitor, _, _, Results} -> Results end.

in_call(Pid, Monitor, Function) ->
    receive
        {'DOWN', Monitor, _, _, _} -> ok
    after 0 ->
        process_info(Pid, [current_function, status]) =:= [{current_function, Function}, {status, running}] orelse
            in_call(Pid, Monitor, Function)
    end.
