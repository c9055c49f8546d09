%% Processes that are killed in mid-call leave the database working, and no other caller waiting.
-module(killed_SUITE).
-compile([export_all, nowarn_export_all]).

-include_lib("stdlib/include/assert.hrl").

-define(TABLE, {killed, t}).

suite() -> [{timetrap, {minutes, 1}}].

all() -> [a_killed_writer, a_killed_applier_with_a_full_queue, a_killed_owner].

init_per_testcase(Case, Config) ->
    Options = #{dir => filename:join(proplists:get_value(priv_dir, Config), Case), tables => [t]},
    {ok, _} = application:ensure_all_started(sexton),
    #{start := {Module, Function, Arguments}} = sexton:child_spec(Options#{name => killed}),
    {ok, Owner} = apply(Module, Function, Arguments),
    unlink(Owner),
    [{owner, Owner}, {options, Options} | Config].

end_per_testcase(_Case, _Config) ->
    sexton:close(killed).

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
            Applier = applier(),
            ok = sexton:await(?TABLE),
            exit(Applier, kill),
            sexton_nodes:until(fun() -> not lists:member(applier(), [Applier, undefined]) end)
        end
     || _ <- lists:seq(1, 5)
    ],
    ?assertEqual([ok], lists:usort(lists:append(lists:map(fun results/1, Writers)))).

a_killed_owner(Config) ->
    ok = sys:suspend(applier()),
    [{Dead, _} | Live] = Writers = writers(2, 1),
    [sexton_nodes:until(fun() -> process_info(Pid, status) =:= {status, waiting} end) || {Pid, _} <- Writers],
    [exit(Pid, kill) || Pid <- [Dead, applier(), proplists:get_value(owner, Config)]],
    ?assertEqual([[ok]], lists:map(fun results/1, Live)),
    sexton_nodes:until(fun() -> sexton:read(?TABLE, <<>>, <<"k">>) =:= {error, closed} end),
    ?assertMatch({ok, _}, sexton:open(killed, proplists:get_value(options, Config))).

applier() ->
    whereis(sexton_registry:process(killed, applier)).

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
