%% One trial: fresh nodes and directories with a store open on them, all gone afterwards.
%%
%% A store is a module whose functions run on the node. `empty/4' needs `start/3' and `ready/1', `on/3' needs
%% `table/0', `check/3' needs `fold/3', and `loaded/4' also `put_many/2', `settle/1' and `stop/0'.
-module(bench_trial).

-export([bare/2, boot/2, empty/4, loaded/4, stopped/3, connected/4, open/3, load/2, on/3, check/3, dir/1]).

%% The VM's own defaults, which `sexton_nodes' turns off for the sake of clusters.
-define(BUSY_WAIT, ["+sbwt", "medium", "+sbwtdcpu", "short", "+sbwtdio", "short"]).
-define(MOST_NODES, 4).

%% Nodes with no store.
bare(Count, Fun) ->
    Nodes = names(Count),
    try
        [ok = boot(Node, Nodes) || Node <- Nodes],
        Fun(Nodes)
    after
        lists:foreach(fun sexton_nodes:kill/1, Nodes),
        [file:del_dir_r(dir(Node)) || Node <- Nodes]
    end.

boot(Node, Among) ->
    Args = ["-kernel", "logger_level", "error" | [Flag || Among =:= [Node], Flag <- ?BUSY_WAIT]],
    filelib:ensure_path(dir(sexton_nodes:start(Node, Args))).

%% `Options' are Sexton's; other stores ignore them.
empty(Store, Count, Options, Fun) ->
    bare(Count, fun(Nodes) -> Fun(open(Store, Nodes, Options)) end).

loaded(Store, Count, Options, Fun) ->
    stopped(Store, Count, fun(Nodes) -> Fun(open(Store, Nodes, Options)) end).

%% Nodes whose directories hold every row, as a clean stop left them. With `{Holders, Count}', only the first do.
stopped(Store, {Holders, Count}, Fun) ->
    Image = image(Store, Holders),
    bare(Count, fun(Nodes) ->
        [copy(filename:join(Image, Node), dir(Node)) || Node <- names(Holders)],
        %% Or the copy would be written to disk on the trial's clock.
        "" = os:cmd("sync"),
        Fun(Nodes)
    end);
stopped(Store, Count, Fun) ->
    stopped(Store, {Count, Count}, Fun).

%% Any number of Sexton's members, over either transport.
connected(Transport, Count, Options, Fun) ->
    case sexton_cluster:start(Transport, Count, []) of
        {skip, _} = Skip ->
            Skip;
        [{nodes, Nodes}] = Config ->
            try
                Fun(open(bench_sexton, Nodes, Options#{transport => Transport}))
            after
                sexton_cluster:stop(Config),
                [file:del_dir_r(dir(Node)) || Node <- Nodes]
            end
    end.

open(Store, Nodes, Options) ->
    [ok = sexton_nodes:call(Node, Store, start, [dir(Node), Nodes, Options]) || Node <- Nodes],
    [ok = sexton_nodes:call(Node, Store, ready, [Nodes]) || Node <- Nodes],
    Nodes.

%% Loading for every trial would take most of the run, so it is done once and the directories are copied.
%% A peer's are kept for later runs too. Sexton's are not, since its files may change with its code.
image(Store, Count) ->
    Parent = case Store:name() =:= bench_sexton:name() of true -> bench:data_dir(); false -> kept() end,
    Image = filename:join(Parent, lists:concat([Store, "-", Count, "-", bench:rows()])),
    filelib:is_dir(Image) orelse empty(Store, Count, #{}, fun(Nodes) ->
        load(Store, Nodes),
        [ok = sexton_nodes:call(Node, Store, stop, []) || Node <- Nodes],
        ok = filelib:ensure_path(Image),
        [ok = file:rename(dir(Node), filename:join(Image, Node)) || Node <- Nodes]
    end),
    Image.

kept() ->
    bench:dir("peers-otp" ++ erlang:system_info(otp_release)).

load(Store, [First | _] = Nodes) ->
    Rows = bench:rows(),
    ok = on(First, Store, fun(Table) -> bench_work:load(Store, Table, 1, Rows) end),
    [ok = on(Node, Store, fun Store:settle/1) || Node <- Nodes].

copy(From, To) ->
    case filelib:is_dir(From) of
        true ->
            ok = filelib:ensure_path(To),
            {ok, Names} = file:list_dir(From),
            [copy(filename:join(From, Name), filename:join(To, Name)) || Name <- Names];
        false ->
            {ok, File} = file:open(To, [write, raw, binary]),
            {ok, _} = file:copy({From, [raw]}, File),
            %% Or the trial's first fsync would pay for the copy.
            ok = file:sync(File),
            ok = file:close(File)
    end.

on(Node, Store, Fun) ->
    sexton_nodes:call(Node, fun() -> Fun(Store:table()) end).

%% Fails unless each node holds exactly the rows with these ids, as `bench_rows:digest/1' takes them.
check(Store, Nodes, Ids) ->
    Digest = fun(Node) -> on(Node, Store, fun(Table) -> Store:fold(Table, fun bench_rows:digest/3, {0, 0}) end) end,
    [Expected | Found] = bench_timing:parallel(
        fun(expected) -> bench_rows:digest(Ids); (Node) -> Digest(Node) end, [expected | Nodes]
    ),
    lists:usort(Found) =:= [Expected] orelse error({wrong_rows, Store, {expected, Expected}, lists:zip(Nodes, Found)}),
    ok.

dir(Node) ->
    filename:join(bench:data_dir(), Node).

%% The same in every trial and run, since a directory remembers its node's name.
names(Count) ->
    File = filename:join(kept(), "names.json"),
    filelib:is_regular(File) orelse bench_json:write(File, sexton_nodes:names(?MOST_NODES)),
    lists:sublist(lists:map(fun binary_to_atom/1, bench_json:read(File)), Count).
