%% @private Members' and tables' names arrive from peers as text, and become atoms within a budget.
-module(sexton_names).

-export([atom/1, atoms/1, in_reply/1, in_reason/1, in_plan/1, in_receipt/1]).

%% Past the budget, or with the atom table nearly full, a new name stays a binary.
-define(BUDGET, 50000).

-spec atom(binary()) -> atom() | binary().
atom(Text) ->
    try
        binary_to_existing_atom(Text)
    catch
        error:_ -> new_atom(Text)
    end.

new_atom(Text) ->
    Room = erlang:system_info(atom_limit) - erlang:system_info(atom_count),
    Fits = length(unicode:characters_to_list(Text)) =< 255,
    case Fits andalso Room > ?BUDGET andalso sexton_nif:count_atom() < ?BUDGET of
        true -> binary_to_atom(Text);
        false -> Text
    end.

-spec atoms([binary()]) -> [atom() | binary()].
atoms(Texts) ->
    lists:sort([atom(Text) || Text <- Texts]).

-spec in_reply(term()) -> term().
in_reply({error, Reason}) -> {error, in_reason(Reason)};
in_reply(Reply) -> Reply.

-spec in_reason(term()) -> term().
in_reason({Tag, Names}) when Tag =:= unconfirmed; Tag =:= unreachable; Tag =:= no_quorum; Tag =:= has_members ->
    {Tag, atoms(Names)};
in_reason({over_budget, Plan}) ->
    {over_budget, in_plan(Plan)};
in_reason({waiting_for, Id, Obstacles}) ->
    {waiting_for, Id, obstacles(Obstacles)};
in_reason({diverged, Name}) ->
    {diverged, atom(Name)};
in_reason(Reason) ->
    Reason.

-spec in_plan(map()) -> sexton:plan().
in_plan(#{lagging := Lagging, absent := Absent, blocked_by := Blocked, snapshots := Snapshots} = Plan) ->
    Plan#{
        lagging := atoms(Lagging),
        absent := atoms(Absent),
        blocked_by := maps:from_list([{Cell, atoms(Names)} || {Cell, Names} <- Blocked]),
        snapshots := maps:from_list(Snapshots)
    }.

-spec in_receipt(map()) -> sexton:receipt().
in_receipt(#{members := Members, unverified := Unverified, waiting_for := Obstacles} = Receipt) ->
    Receipt#{
        members := maps:from_list([{atom(Name), At} || {Name, At} <- Members]),
        unverified := atoms(Unverified),
        waiting_for := obstacles(Obstacles)
    }.

obstacles(Obstacles) ->
    lists:map(fun obstacle/1, Obstacles).

obstacle({snapshot, _} = Pin) -> Pin;
obstacle({strays, Name}) -> {strays, atom(Name)};
obstacle(Name) -> atom(Name).
