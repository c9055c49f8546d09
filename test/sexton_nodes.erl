%% Real BEAM nodes on loopback, for the suites, the benchmarks and the demo.
%% They are controlled over standard I/O, so the controlling node is never part of their cluster.
-module(sexton_nodes).

-export([names/1, start/1, start/2, start_undistributed/1, stop/1, kill/1]).
-export([call/2, call/4, until/1, until/2, code_path/0]).

%% Fresh node names.
names(Count) ->
    Run = erlang:unique_integer([positive, monotonic]),
    [list_to_atom(lists:concat([[$a + N - 1], Run, "_", os:getpid(), "@127.0.0.1"])) || N <- lists:seq(1, Count)].

start(Node) ->
    start(Node, []).

%% The node is then addressed by its name, also after a restart.
start(Node, Args) ->
    [Name, Host] = string:split(atom_to_list(Node), "@"),
    boot(Node, #{name => Name, host => Host, longnames => true}, Args).

%% With Erlang distribution off. The name only addresses it from here.
start_undistributed(Node) ->
    boot(Node, #{}, []).

boot(Node, Naming, Args) ->
    {ok, Peer, _} = peer:start(Naming#{
        connection => standard_io,
        wait_boot => 60000,
        env => [{"ERL_EPMD_ADDRESS", "127.0.0.1"}],
        args =>
            ["-setcookie", cookie(), "-kernel", "inet_dist_use_interface", "{127,0,0,1}"] ++
                %% Otherwise `global' turns one lost node into several.
                ["-kernel", "prevent_overlapping_partitions", "false"] ++
                %% On few cores, nodes that busy-wait starve each other.
                ["+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none"] ++
                Args ++ ["-pz" | code_path()]
    }),
    register(Node, Peer),
    Node.

code_path() ->
    [Path || Path <- code:get_path(), not lists:prefix(code:root_dir(), Path), filelib:is_dir(Path)].

cookie() ->
    case persistent_term:get({?MODULE, cookie}, none) of
        none ->
            persistent_term:put({?MODULE, cookie}, binary_to_list(binary:encode_hex(rand:bytes(16)))),
            cookie();
        Cookie ->
            Cookie
    end.

%% Stops a node gracefully, if it is running.
stop(Node) ->
    end_with(Node, fun(Peer, _OsPid) -> peer:cast(Peer, init, stop, []) end).

kill(Node) ->
    end_with(Node, fun(_Peer, OsPid) -> os:cmd("kill -9 " ++ OsPid) end).

end_with(Node, End) ->
    case whereis(Node) of
        undefined ->
            ok;
        Peer ->
            Monitor = monitor(process, Peer),
            Distributed = call(Node, erlang, is_alive, []),
            End(Peer, call(Node, os, getpid, [])),
            receive {'DOWN', Monitor, _, _, _} -> ok end,
            until(fun() -> not (Distributed andalso is_registered(Node)) end)
    end.

is_registered(Node) ->
    [Name, _] = string:split(atom_to_list(Node), "@"),
    {ok, Names} = erl_epmd:names({127, 0, 0, 1}),
    lists:keymember(Name, 1, Names).

call(Node, Fun) ->
    call(Node, erlang, apply, [Fun, []]).

call(Node, Module, Function, Args) ->
    peer:call(whereis(Node), Module, Function, Args, infinity).

until(Condition) ->
    until(Condition, 30000).

%% Polls until the condition returns `true'. Any other result is what the failure reports.
until(Condition, Timeout) ->
    poll(Condition, erlang:monotonic_time(millisecond) + Timeout).

poll(Condition, Deadline) ->
    case {Condition(), erlang:monotonic_time(millisecond) > Deadline} of
        {true, _} -> ok;
        {Last, true} -> error({condition_not_met, Last});
        _ -> receive after 10 -> poll(Condition, Deadline) end
    end.
