%% The checkout, and other programs, for the suites that use Sexton from outside.
-module(sexton_os).

-export([source/1, read/1, run/3, succeed/3, eval_flags/1]).

%% A path in the checkout. rebar3 compiles a copy of this file, further down the tree.
source(Path) ->
    filename:join(root(proplists:get_value(source, module_info(compile))), Path).

root(Path) when Path =/= "/" ->
    case filelib:is_regular(filename:join(Path, "README.md")) of
        true -> Path;
        false -> root(filename:dirname(Path))
    end.

read(Path) ->
    {ok, Text} = file:read_file(source(Path)),
    Text.

%% Gives `{ExitStatus, Output}'. `Env' may change PATH, and `false' unsets a variable.
run(Dir, Env, Command) ->
    %% What the running VM was started with must not steer another.
    Inherited = [{Name, false} || Name <- ["ROOTDIR", "BINDIR", "PROGNAME", "EMU", "ESCRIPT_NAME", "ERL_LIBS"]],
    Variables = maps:to_list(maps:from_list(Inherited ++ Env)),
    Options = [{args, Command}, {cd, Dir}, {env, Variables}, exit_status, stderr_to_stdout, binary],
    {Status, Output} = collect(open_port({spawn_executable, "/usr/bin/env"}, Options), []),
    ct:log("~ts~nexit ~b~n~ts", [lists:join(" ", Command), Status, Output]),
    {Status, Output}.

collect(Port, Output) ->
    receive
        {Port, {data, Data}} -> collect(Port, [Output, Data]);
        {Port, {exit_status, Status}} -> {Status, iolist_to_binary(Output)}
    end.

succeed(Dir, Env, Command) ->
    case run(Dir, Env, Command) of
        {0, Output} -> Output;
        {Status, Output} -> ct:fail("~ts ended with ~b:~n~ts", [hd(Command), Status, Output])
    end.

%% Flags that make `erl' evaluate this code and stop gracefully, or exit with 1 if it raises.
eval_flags(Code) ->
    ["-noinput", "-eval", lists:flatten([Code, ", init:stop()."])].
