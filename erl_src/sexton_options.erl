%% @private Checks options, and fills in their defaults.
-module(sexton_options).

-export([database/1, native/2, table/2, settings/1, call/2, pairs/1, anchored/1, path/1]).
-export_type([database/0, settings/0]).

-type database() :: #{atom() => term()}.
-type settings() :: {sexton_nif:ttl(), {sexton:quorum(), sexton:quorum(), non_neg_integer() | infinity} | default}.

%% `bondy_db' options that only place data, so that no result depends on them.
-define(PLACEMENT, [
    topology, topology_opts, shard_count, partition_strategy, aggregate_root, realm_prefix_depth,
    projection_backend, fused, publish, oplog_instance_opts, crdt_opts
]).
-define(TABLE, [crdt, fold_module, crdt_module, indexes | ?PLACEMENT]).
-define(SETTINGS, [ttl, versions]).
-define(CRDTS, [
    lww_register, mv_register, max_register, min_register, g_counter, pn_counter, g_set, two_p_set,
    aw_set, rw_set, aw_map, rw_map, ew_flag, dw_flag
]).
-define(IS_MILLIS(T), (is_integer(T) andalso T >= 0 andalso T < 1 bsl 32)).

-spec database(sexton:options()) -> {ok, database()} | {error, term()}.
database(Given) ->
    Defaults = #{
        storage => disk,
        durability => sync,
        read_only => false,
        tables => #{},
        members => [],
        seeds => [],
        transport => disterl,
        automatic_leave => false,
        sync_interval => 500,
        compaction_interval => 1000,
        reclaim_interval => 10000,
        retirement_interval => 600000,
        memory_budget => 256 bsl 20,
        compression => lz4
    },
    Known = [dir, member_name, cluster | ?TABLE] ++ maps:keys(Defaults),
    attempt(fun() -> consistent(named(maps:merge(Defaults, placed(checked(Given, Known))))) end).

%% A `bondy_db' caller says where its data lives through the topology.
placed(#{topology_opts := #{dir := Dir}} = Options) when not is_map_key(dir, Options) ->
    Options#{dir => value(dir, Dir)};
placed(#{topology := bondy_db_topology_memory} = Options) when not is_map_key(dir, Options) ->
    maps:merge(#{storage => memory}, Options);
placed(Options) -> Options.

named(#{transport := Kind} = Options) ->
    require(Kind =:= disterl orelse code:ensure_loaded(partisan) =:= {module, partisan}, {bad_option, transport, Kind}),
    Address = (sexton_transport:module(Kind)):address(),
    maps:merge(#{member_name => Address}, Options#{address => Address}).

consistent(#{storage := Storage, members := Members, member_name := Name, tables := Tables} = Options) ->
    require(Storage =:= memory orelse is_map_key(dir, Options), {missing_option, dir}),
    require(Storage =:= disk orelse not map_get(read_only, Options), {conflicting_options, [storage, read_only]}),
    require(Members =:= [] orelse lists:member(Name, Members), {not_a_founder, Name}),
    [
        require(maps:get(cluster, Options, true) orelse Names -- [Name] =:= [], {conflicting_options, [cluster, Key]})
     || Key <- [members, seeds], Names <- [lists:flatten([map_get(Key, Options)])]
    ],
    lists:foreach(fun(Table) -> declaration(Table, Options) end, [#{} | maps:values(Tables)]),
    Options.

%% The settings as the native `open' takes them.
-spec native(atom(), database()) -> map().
native(Name, #{seeds := Seeds, sync_interval := Sync, compaction_interval := Compaction} = Options) ->
    #{
        database => atom_to_binary(Name),
        name => atom_to_binary(map_get(member_name, Options)),
        address => atom_to_binary(map_get(address, Options)),
        founders => [atom_to_binary(Member) || Member <- map_get(members, Options)],
        seeds => [atom_to_binary(Seed) || is_list(Seeds), Seed <- Seeds],
        seed_from_connected => Seeds =:= connected,
        cluster => maps:get(cluster, Options, nil),
        %% Memory has nothing to sync, so its live frontier is its durable one.
        buffered => map_get(durability, Options) =:= buffered andalso map_get(storage, Options) =:= disk,
        read_only => map_get(read_only, Options),
        round_millis => case max(Sync, Compaction) of infinity -> nil; Millis -> Millis end,
        dir => case Options of #{storage := disk, dir := Dir} -> path(Dir); _ -> nil end,
        memory_budget => map_get(memory_budget, Options),
        compression => map_get(compression, Options) =:= lz4
    }.

%% The table's CRDT and settings. The database's own options give the default CRDT.
-spec table(sexton:options(), database()) -> {ok, {sexton:crdt(), settings()}} | {error, term()}.
table(Given, Database) ->
    attempt(fun() -> declaration(Given, Database) end).

declaration(Given, Database) ->
    Table = checked(Given, ?SETTINGS ++ ?TABLE),
    {crdt(Table, Database), native_settings(Table)}.

-spec settings(sexton:options()) -> {ok, settings()} | {error, term()}.
settings(Given) ->
    attempt(fun() -> native_settings(checked(Given, ?SETTINGS)) end).

native_settings(#{versions := Versions} = Table) ->
    #{r := R, w := W, budget := Budget} = maps:merge(#{r => 1, w => 1, budget => infinity}, Versions),
    {maps:get(ttl, Table, default), {R, W, Budget}};
native_settings(Table) ->
    {maps:get(ttl, Table, default), default}.

crdt(Table, Database) ->
    %% As in `bondy_db', `fold_module' may be filler beside a `crdt_module' given at either level.
    Order = [{Table, crdt}, {Table, crdt_module}, {Database, crdt_module}, {Table, fold_module}, {Database, crdt},
        {Database, fold_module}],
    Named = [maps:get(Key, Options, undefined) || {Options, Key} <- Order],
    hd([Crdt || Crdt <- Named, Crdt =/= undefined] ++ [lww_register]).

-spec call(sexton:options(), #{atom() => term()}) -> {ok, #{atom() => term()}} | {error, term()}.
call(Given, Defaults) ->
    Put = fun({Key, Value}, Options) ->
        require(is_map_key(Key, Options), {unknown_option, Key}),
        Options#{Key := value(Key, Value)}
    end,
    attempt(fun() -> lists:foldl(Put, Defaults, pairs(Given)) end).

%% In a keyword list the first entry for a key counts.
-spec pairs(term()) -> [{term(), term()}].
pairs(Options) when is_map(Options) ->
    maps:to_list(Options);
pairs(Options) ->
    require_pairs(is_pairs(Options)),
    maps:to_list(maps:from_list(lists:reverse(proplists:unfold(Options)))).

require_pairs(true) -> ok;
require_pairs(false) -> sexton_args:badarg("options must be a map or a keyword list").

is_pairs([{_, _} | Rest]) -> is_pairs(Rest);
is_pairs([Flag | Rest]) when is_atom(Flag) -> is_pairs(Rest);
is_pairs(Rest) -> Rest =:= [].

%% The options for a supervisor to keep, so that a restart finds the same directory wherever the VM has gone.
-spec anchored(sexton:options()) -> [{term(), term()}].
anchored(Options) ->
    lists:map(fun anchor/1, pairs(Options)).

anchor({dir, Dir}) ->
    case is_path(Dir) andalso filename:pathtype(Dir) of
        relative -> {dir, path(Dir)};
        _ -> {dir, Dir}
    end;
anchor({topology_opts, #{dir := _} = Placement}) ->
    {topology_opts, maps:from_list(anchored(Placement))};
anchor(Pair) ->
    Pair.

%% An absolute path, as the bytes that the file system takes.
-spec path(term()) -> binary().
path(Path) ->
    case is_path(Path) of
        true -> filename:absname(filename:join(<<".">>, Path));
        false -> sexton_args:badarg("a directory must be a non-empty string or binary without NUL")
    end.

is_path(Path) when is_binary(Path) -> Path =/= <<>> andalso binary:match(Path, <<0>>) =:= nomatch;
is_path(Path) -> io_lib:deep_char_list(Path) andalso is_path(unicode:characters_to_binary(Path)).

checked(Given, Known) ->
    maps:from_list([
        begin
            require(lists:member(Key, Known), {unknown_option, Key}),
            {Key, value(Key, Value)}
        end
     || {Key, Value} <- pairs(Given)
    ]).

value(crdt_module, undefined) ->
    undefined;
value(Key, Module) when Key =:= crdt; Key =:= crdt_module; Key =:= fold_module ->
    Text = if is_atom(Module) -> atom_to_list(Module); true -> "" end,
    Name = re:replace(Text, "^bondy_oplog_(crdt|fold)_", "", [unicode, {return, list}]),
    [require(Name =/= atom_to_list(Kind), {unsupported, Kind}) || Kind <- [struct, owned_reading]],
    case [Crdt || Crdt <- ?CRDTS, atom_to_list(Crdt) =:= Name] of
        [Crdt] -> Crdt;
        [] -> throw({?MODULE, {bad_option, Key, Module}})
    end;
value(versions, Versions) ->
    require(is_options(Versions), {bad_option, versions, Versions}),
    checked(Versions, [r, w, budget]);
value(Key, Label) when Key =:= snapshot; Key =:= id ->
    sexton_op:label(Label);
value(indexes, Indexes) ->
    require(Indexes =:= [], {unsupported, indexes}),
    Indexes;
value(Key, Value) ->
    require(lists:member(Key, ?PLACEMENT) orelse is_valid(Key, Value), {bad_option, Key, Value}),
    case Key of
        tables -> maps:from_list([{Name, or_none(Options)} || {Name, Options} <- pairs(Value)]);
        _ -> Value
    end.

%% A bare name in a list of tables.
or_none(true) -> #{};
or_none(Options) -> Options.

is_valid(dir, Dir) -> is_path(Dir);
is_valid(storage, Storage) -> lists:member(Storage, [disk, memory]);
is_valid(durability, Durability) -> lists:member(Durability, [sync, buffered]);
is_valid(transport, Transport) -> lists:member(Transport, [disterl, partisan]);
is_valid(compression, Compression) -> lists:member(Compression, [lz4, none]);
is_valid(Flag, Value) when Flag =:= read_only; Flag =:= cluster; Flag =:= automatic_leave -> is_boolean(Value);
is_valid(member_name, Name) -> is_atom(Name);
is_valid(members, Names) -> is_atoms(Names);
is_valid(seeds, Seeds) -> Seeds =:= connected orelse is_atoms(Seeds);
is_valid(memory_budget, Bytes) -> is_integer(Bytes) andalso Bytes >= 1 bsl 20 andalso Bytes =< 1 bsl 40;
is_valid(tables, Tables) ->
    IsTable = fun({Name, Options}) -> is_atom(Name) andalso is_options(or_none(Options)) end,
    is_options(Tables) andalso lists:all(IsTable, pairs(Tables));
is_valid(timeout, Timeout) -> Timeout =:= infinity orelse ?IS_MILLIS(Timeout);
is_valid(Quorum, N) when Quorum =:= r; Quorum =:= w ->
    N =:= quorum orelse N =:= all orelse (is_integer(N) andalso N >= 1 andalso N < 1 bsl 32);
is_valid(ttl, Millis) -> Millis =:= infinity orelse (is_integer(Millis) andalso Millis > 0 andalso Millis < 1 bsl 48);
is_valid(budget, Bytes) -> Bytes =:= infinity orelse (is_integer(Bytes) andalso Bytes >= 0 andalso Bytes < 1 bsl 64);
is_valid(limit, Limit) -> Limit =:= infinity orelse (is_integer(Limit) andalso Limit >= 0);
is_valid(shard, Shard) -> is_integer(Shard);
is_valid(data, Data) -> lists:member(Data, [refuse, merge, discard]);
is_valid(_Interval, Millis) -> Millis =:= infinity orelse (?IS_MILLIS(Millis) andalso Millis > 0).

is_options(Options) -> is_map(Options) orelse is_pairs(Options).

is_atoms([Atom | Rest]) when is_atom(Atom) -> is_atoms(Rest);
is_atoms(Rest) -> Rest =:= [].

require(true, _Reason) -> ok;
require(false, Reason) -> throw({?MODULE, Reason}).

attempt(Check) ->
    try
        {ok, Check()}
    catch
        throw:{?MODULE, Reason} -> {error, Reason}
    end.
