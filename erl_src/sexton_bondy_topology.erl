%% @doc A `bondy_db_topology' that keeps each shard in a {@link sexton_bondy_projection}, shared by all tables.
%%
%% The behaviour is not declared, so that this compiles without Bondy. The process that opens the database
%% owns the shards, which close if it dies.
-module(sexton_bondy_topology).

-export([init/2, open_table/4, route/2, bucket_for/3, index_clear_scope/2, primary_cell_scope/1]).
-export([instances_strategy/0, close_table/2, shutdown/1]).
-export_type([state/0, table_state/0]).

%% Bondy throws away the state that `open_table/4' returns, so the shards are kept in a table.
-opaque state() :: #{name := atom(), options := #{atom() => term()}, owner := pid(), opened := ets:table()}.
-type table_state() :: #{entity_type := atom(), shards := #{non_neg_integer() => sexton_bondy_projection:handle()}}.

%% @doc Takes `dir', `compression', and a `memory_budget' for all the shards together.
-spec init(atom(), sexton:options()) -> {ok, state()} | {error, term()}.
init(Name, Given) ->
    case sexton_bondy_projection:options(Given) of
        {ok, Options} ->
            {ok, #{name => Name, options => Options, owner => self(), opened => ets:new(?MODULE, [public])}};
        Error ->
            Error
    end.

%% @doc The first table opens the shards, and every later table and index must ask for as many.
-spec open_table(atom(), pos_integer(), map(), state()) -> {ok, table_state(), state()} | {error, term()}.
open_table(Table, Count, _Options, State) when is_integer(Count), Count > 0 ->
    %% Either character would let one table's bucket pass for another's, or for an index's.
    case binary:match(atom_to_binary(Table), [<<"/">>, <<"$">>]) =:= nomatch andalso shards(Count, State) of
        false -> {error, {invalid_table_name, Table}};
        {ok, Shards} when map_size(Shards) =:= Count -> {ok, #{entity_type => Table, shards => Shards}, State};
        {ok, Shards} -> {error, {shard_count_mismatch, [{requested, Count}, {existing, map_size(Shards)}]}};
        Error -> Error
    end.

shards(Count, State) ->
    exclusively(State, fun
        ([]) -> open_shards(Count, State, #{});
        ([{shards, Shards}]) -> {ok, Shards};
        (closed) -> {error, closed}
    end).

open_shards(Count, #{opened := Opened}, Shards) when map_size(Shards) =:= Count ->
    ets:insert(Opened, {shards, Shards}),
    {ok, Shards};
open_shards(Count, #{name := Name, options := Options, owner := Owner} = State, Shards) ->
    #{dir := Dir, memory_budget := Budget} = Options,
    Shard = map_size(Shards),
    Own = #{dir => filename:join(Dir, integer_to_list(Shard)), memory_budget => max(1 bsl 20, Budget div Count)},
    case sexton_bondy_projection:open(Name, primary, Shard, maps:merge(Options#{owner => Owner}, Own)) of
        {ok, Handle} ->
            open_shards(Count, State, Shards#{Shard => Handle});
        Error ->
            close(Shards),
            Error
    end.

-spec route(non_neg_integer(), table_state()) ->
    {ok, sexton_bondy_projection, sexton_bondy_projection:handle()} | {error, {unknown_shard, term()}}.
route(Shard, #{shards := Shards}) ->
    case Shards of
        #{Shard := Handle} -> {ok, sexton_bondy_projection, Handle};
        _ -> {error, {unknown_shard, Shard}}
    end.

%% @doc `Realm/Table'. A dollar sign in the realm is doubled, so that no realm can spell an index's bucket.
-spec bucket_for(atom(), binary(), table_state()) -> binary().
bucket_for(Table, Realm, _TableState) ->
    iolist_to_binary([binary:replace(Realm, <<"$">>, <<"$$">>, [global]), $/, atom_to_binary(Table)]).

-spec index_clear_scope(atom(), atom()) -> {entity, binary(), atom()}.
index_clear_scope(Index, Table) -> {entity, atom_to_binary(Table), Index}.

-spec primary_cell_scope(table_state()) -> {entity, binary()}.
primary_cell_scope(#{entity_type := Table}) -> {entity, atom_to_binary(Table)}.

%% @doc `per_shard' needs the realm in the key, where `bondy_db' puts it only for two topologies of its own.
-spec instances_strategy() -> per_table_shard.
instances_strategy() -> per_table_shard.

%% @doc Does nothing, since other tables share the shards.
-spec close_table(table_state(), State) -> {ok, State}.
close_table(_TableState, State) -> {ok, State}.

%% @doc Returns once every directory is free. Shutting down twice is fine.
-spec shutdown(state()) -> ok.
shutdown(#{opened := Opened} = State) ->
    exclusively(State, fun
        (closed) ->
            ok;
        (Rows) ->
            ets:delete(Opened),
            lists:foreach(fun({shards, Shards}) -> close(Shards) end, Rows)
    end).

close(Shards) -> maps:foreach(fun(_, Handle) -> sexton_bondy_projection:close(Handle) end, Shards).

%% Any process may open a table.
exclusively(#{opened := Opened}, Fun) ->
    Locked = fun() -> Fun(try ets:tab2list(Opened) catch error:badarg -> closed end) end,
    global:trans({{?MODULE, Opened}, self()}, Locked, [node()]).
