%% @doc Bondy's stability point, computed from its own frontiers and event keys. It keeps no state.
-module(sexton_bondy).

-export([stability_point/3, stability_point/4]).
-export_type([frontier/0, event/0]).

-type origin() :: binary().
-type frontier() :: #{origin() => MaxSeq :: non_neg_integer()}.
-type event() :: {sexton:hlc(), origin(), Seq :: non_neg_integer()}.
-type frontiers() :: #{Member :: term() => frontier() | undefined} | [frontier() | undefined].
-type point() :: {ok, sexton:hlc()} | {error, idle | no_frontier | {unconfirmed, [term()]}}.

-spec stability_point(frontiers(), [event()], sexton:hlc()) -> point().
stability_point(Frontiers, Events, Now) -> stability_point(Frontiers, Events, Now, []).

%% @doc The time of the first event that some member lacks, or `Now', a fresh tick, if none lacks any.
%%
%% `Frontiers' has every member's durable frontier, this node's too, and `undefined' for a member that has
%% reported none. A list names its members by position. The events of `Retired' origins hold nothing back.
-spec stability_point(frontiers(), [event()], sexton:hlc(), [origin()]) -> point().
stability_point(Frontiers, Events, Now, Retired) when is_map(Frontiers) ->
    confirmed(maps:to_list(Frontiers), Events, Now, Retired);
stability_point(Frontiers, Events, Now, Retired) when length(Frontiers) >= 0 ->
    confirmed(lists:enumerate(Frontiers), Events, Now, Retired);
stability_point(_, _, _, _) ->
    malformed().

confirmed(Members, Events, Now, Retired) ->
    case [Member || {Member, undefined} <- Members] of
        [] -> point([Frontier || {_, Frontier} <- Members], Events, Now, Retired);
        Silent -> {error, {unconfirmed, lists:sort(Silent)}}
    end.

point(Frontiers, Events, Now, Retired) ->
    try
        case sexton_nif:bondy_stability(Frontiers, Events, Retired, Now) of
            heavy -> sexton_nif:bondy_stability_heavy(Frontiers, Events, Retired, Now);
            Point -> Point
        end
    catch
        error:badarg -> malformed()
    end.

-spec malformed() -> no_return().
malformed() ->
    sexton_args:badarg(
        "frontiers must be #{Origin => MaxSeq} and events {Hlc, Origin, Seq}, of binaries and 64-bit integers"
    ).
