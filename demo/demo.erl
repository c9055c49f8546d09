%% `make demo': deletes while a member is away, and shows that the tombstones go when it returns, and not before.
-module(demo).

-export([main/0]).

-import(demo_print, [step/2, say/2, checked/2, bytes/1]).

-define(KEEP_ONE_IN, 10).
-define(PARTS, 6).
-define(DELETE_BATCH, 1000).
-define(PATIENCE, 30000).
-define(POLL, 250).
%% Room for a database's own files.
-define(SLACK_BYTES, (4 bsl 20)).

%% The makefile passes FROM, and in DEMO_DIR a temporary directory that it removes however this ends.
-spec main() -> no_return().
main() ->
    Nodes = sexton_nodes:names(3),
    Root = case os:getenv("FROM", "") of "" -> code:root_dir(); From -> filename:absname(From) end,
    ok = io:setopts([{encoding, unicode}]),
    Status =
        try run(Nodes, os:getenv("DEMO_DIR"), filename:join(<<".">>, Root)) of
            ok -> 0
        catch
            throw:{failed, Text} -> failed(Text);
            Class:Reason:Stack -> failed(erl_error:format_exception(Class, Reason, Stack))
        after
            lists:foreach(fun sexton_nodes:kill/1, Nodes)
        end,
    halt(Status).

failed(Text) ->
    io:format(standard_error, "~nThe demo failed: ~ts~n", [Text]),
    1.

run([A, B, Away] = Nodes, Dir, Root) ->
    Started = now_millis(),
    Names = demo_files:list(Root),
    require(Names =/= [], "there are no files to read under ~ts.", [Root]),

    step("Start three members on loopback", []),
    start(Nodes, Nodes, Dir),
    say("They keep their data in ~ts, and sweep every ~b ms.", [Dir, map_get(reclaim_interval, demo_member:options())]),

    step("Load the files under ~ts, through each member in turn", [Root]),
    All = load(Nodes, Root, Names),
    verify(Nodes, All, []),
    Loaded = show(Nodes),

    step("Stop ~s, then delete most keys on the other two", [Away]),
    sexton_nodes:stop(Away),
    Deleted = [Key || {N, Key} <- lists:enumerate(lists:sort(maps:keys(All))), N rem ?KEEP_ONE_IN =/= 0],
    Kept = maps:without(Deleted, All),
    delete([A, B], Deleted),
    await(fun() -> lists:all(fun(Node) -> demo_member:manifest(Node) =:= Kept end, [A, B]) end, "the deletes"),
    verify([A, B], Kept, Deleted),

    step("The tombstones must stay, since ~s still has the old values", [Away]),
    held([A, B], Away, Deleted),

    step("Start ~s again, and only watch", [Away]),
    start([Away], Nodes, Dir),
    [
        checked("~s has no tombstones, and went from ~s to ~s on disk", [Name, bytes(Before), bytes(After)])
     || {#{disk_bytes := Before}, #{name := Name, disk_bytes := After}} <-
            lists:zip(Loaded, watch(Nodes, [A, B], Deleted, disk_goal(Kept)))
    ],
    verify(Nodes, Kept, Deleted),

    step("With no tombstone left to hide anything, kill all three and start them again", []),
    lists:foreach(fun sexton_nodes:kill/1, Nodes),
    start(Nodes, Nodes, Dir),
    sync(Nodes),
    verify(Nodes, Kept, Deleted),
    why(A),
    step("Every check passed, in ~s", [since(Started)]).

start(Nodes, Members, Dir) ->
    [demo_member:start(Node, Members, Dir) || Node <- Nodes],
    [ok = demo_member:call(Node, await_ready, [?PATIENCE]) || Node <- Nodes],
    [say("~s is ready", [Node]) || Node <- Nodes].

sync(Nodes) ->
    await(fun() -> lists:all(fun(Node) -> demo_member:call(Node, sync, []) =:= ok end, Nodes) end, "a sync").

load(Nodes, Root, Names) ->
    Store = fun({Node, Part}, {Done, Stored}) ->
        More = maps:merge(Stored, demo_member:store(Node, Root, Part)),
        demo_print:progress(Done + length(Part), length(Names), ["files, ", bytes(size_of(More))]),
        {Done + length(Part), More}
    end,
    {_, All} = lists:foldl(Store, {0, #{}}, deal(Names, ceil(length(Names) / ?PARTS), Nodes)),
    sync(Nodes),
    All.

delete(Nodes, Keys) ->
    Size = min(?DELETE_BATCH, ceil(length(Keys) / length(Nodes))),
    [demo_member:delete(Node, Part) || {Node, Part} <- deal(Keys, Size, Nodes)],
    say("Deleted ~b keys.", [length(Keys)]).

%% Hands out parts of `Size' items to the nodes in turn.
deal([], _Size, _Nodes) ->
    [];
deal(Items, Size, [Node | Others]) ->
    {Part, Rest} = lists:split(min(Size, length(Items)), Items),
    [{Node, Part} | deal(Rest, Size, Others ++ [Node])].

held([First | _] = Nodes, Away, [Key | _] = Deleted) ->
    await(fun() -> [HeldBy || #{held_by := HeldBy} <- statuses(Nodes)] =:= [[Away] || _ <- Nodes] end, "the stall"),
    [demo_member:call(Node, reclaim, []) || Node <- Nodes],
    Counts = [Count || #{tombstones := Count} <- show(Nodes)],
    require(lists:usort(Counts) =:= [length(Deleted)], "~w tombstones for ~b deletes.", [Counts, length(Deleted)]),
    checked("even after sexton:reclaim/1, both keep all ~b tombstones", [length(Deleted)]),
    say("The deleted values may leave these disks already: a tombstone holds no value.", []),
    Texts = [why(First), demo_member:explain(First, Key)],
    demo_print:quote("sexton:why/3, for one deleted key", lists:last(Texts)),
    Blames = fun(Text) -> string:find(Text, io_lib:format("held by ~tw", [Away])) =/= nomatch end,
    require(lists:all(Blames, Texts), "why does not name ~s.", [Away]),
    checked("both answers name ~s", [Away]).

why(Node) ->
    Text = demo_member:call(Node, explain, []),
    demo_print:quote("sexton:why/1", Text),
    Text.

%% Set by what is left, because a fall from the peak could be no more than the log being trimmed.
disk_goal(Kept) ->
    2 * (size_of(Kept) + iolist_size(maps:keys(Kept))) + ?SLACK_BYTES.

%% `Stayed' have seen the deletes, so they must never show those keys, not even for a moment.
watch(Nodes, Stayed, Deleted, Goal) ->
    Started = now_millis(),
    say("Waiting until each member has no tombstones, and at most ~s on disk.", [bytes(Goal)]),
    demo_print:heading(Nodes),
    Poll = fun Poll(Shown) ->
        [stays_deleted(Node, demo_member:manifest(Node), Deleted) || Node <- Stayed],
        Statuses = statuses(Nodes),
        Figures = [{Count, bytes(Bytes)} || #{tombstones := Count, disk_bytes := Bytes} <- Statuses],
        Figures =:= Shown orelse demo_print:statuses(since(Started), Statuses),
        case lists:all(fun(Status) -> reclaimed(Status, Goal) end, Statuses) of
            true ->
                Statuses;
            false ->
                require(now_millis() - Started < ?PATIENCE, "the space has not come back in ~s.", [since(Started)]),
                timer:sleep(?POLL),
                Poll(Figures)
        end
    end,
    Poll(none).

reclaimed(#{tombstones := Tombstones, history := History, disk_bytes := Bytes}, Goal) ->
    Tombstones + History =:= 0 andalso Bytes =< Goal.

verify(Nodes, Expected, Deleted) ->
    [
        begin
            Found = demo_member:manifest(Node),
            stays_deleted(Node, Found, Deleted),
            require(Found =:= Expected, "~s does not hold the rows that were written.", [Node])
        end
     || Node <- Nodes
    ],
    checked("~b members hold the same ~b keys (~s), each with its file's checksum", [
        length(Nodes), map_size(Expected), bytes(size_of(Expected))
    ]),
    Deleted =:= [] orelse checked("none holds any of the ~b deleted keys", [length(Deleted)]).

stays_deleted(Node, Found, Deleted) ->
    Back = [Key || Key <- Deleted, is_map_key(Key, Found)],
    require(Back =:= [], "~b deleted keys came back on ~s: ~P", [length(Back), Node, Back, 20]).

show(Nodes) ->
    Statuses = statuses(Nodes),
    demo_print:heading(Nodes),
    demo_print:statuses("", Statuses),
    Statuses.

statuses(Nodes) ->
    [#{} = demo_member:call(Node, status, []) || Node <- Nodes].

size_of(Manifest) ->
    lists:sum([Size || {Size, _} <- maps:values(Manifest)]).

await(Condition, What) ->
    try
        sexton_nodes:until(Condition, ?PATIENCE)
    catch
        error:{condition_not_met, _} -> require(false, "waited ~b ms for ~s.", [?PATIENCE, What])
    end.

require(true, _Format, _Arguments) -> ok;
require(false, Format, Arguments) -> throw({failed, io_lib:format(Format, Arguments)}).

since(Started) ->
    io_lib:format("~.1f s", [(now_millis() - Started) / 1000]).

now_millis() ->
    erlang:monotonic_time(millisecond).
