%% @doc The quorum planner on its own: which old versions may go, and what a returning replica needs.
%% The calls are pure, and need no database.
-module(sexton_quorum).

-export([plan/1, recovery/2, apply_plan/2]).
-export_type([id/0, vv/0, version/0, replica/0, cluster/0, plan/0, recovery/0]).

-type id() :: term().
-type vv() :: #{id() => non_neg_integer()}.
-type version() :: #{
    key := binary(), value := binary() | deleted, origin := id(), seq := non_neg_integer(), vv := vv(), _ => _
}.
-type replica() :: #{up := boolean(), vv := vv(), versions := [version()], _ => _}.
-type cluster() :: #{
    r := pos_integer(), replicas := #{id() => replica()}, pins => [vv()], budget => non_neg_integer() | infinity
}.
-type plan() :: #{
    reclaimed := [version()],
    retained := [version()],
    reclaimed_bytes := non_neg_integer(),
    retained_bytes := non_neg_integer(),
    fits := boolean(),
    unsafe := boolean(),
    no_quorum := boolean(),
    lagging := [id()],
    blocked_by := #{binary() => [id()]}
}.
-type recovery() :: #{replica := id(), send := [version()], push := [version()], vv := vv()}.

%% @doc Which versions the replicas that are up can drop without changing what any `r' of them read.
-spec plan(cluster()) -> plan().
plan(Cluster) ->
    checked(sexton_nif:quorum_plan(Cluster)).

%% @doc The newest and pinned versions that `Id' and the replicas that are up must exchange.
-spec recovery(cluster(), id()) -> recovery().
recovery(Cluster, Id) ->
    checked(sexton_nif:quorum_recovery(Cluster, Id)).

%% @doc The cluster after a plan or a recovery that was made for it.
-spec apply_plan(plan() | recovery(), cluster()) -> cluster().
apply_plan(Plan, Cluster) ->
    checked(sexton_nif:quorum_apply(Plan, Cluster)).

checked({ok, Result}) -> Result;
checked({error, Cause}) -> sexton_args:badarg(Cause).
