%% @private From names to handles and processes.
-module(sexton_registry).

-export([create/0, exists/0, add/1, remove/1, find/1, process/2, db/1, table/1]).
-export_type([db/0, table/0]).

-include("sexton.hrl").

-type db() :: #sexton_db{}.
-type table() :: #sexton_table{}.

%% Not `persistent_term': on OTP 25.2, erasing a handle that a dirty NIF is using corrupts the heap.
-spec create() -> ok.
create() ->
    ?MODULE = ets:new(?MODULE, [named_table, public, {keypos, #sexton_db.name}, {read_concurrency, true}]),
    ok.

-spec exists() -> boolean().
exists() ->
    ets:whereis(?MODULE) =/= undefined.

-spec add(db()) -> ok.
add(Db) ->
    true = ets:insert(?MODULE, Db),
    ok.

-spec remove(db()) -> ok.
remove(Db) ->
    %% The name may belong to a later opening by now.
    try ets:delete_object(?MODULE, Db) of true -> ok catch error:badarg -> ok end.

-spec find(atom()) -> db() | {error, closed}.
find(Name) ->
    try ets:lookup(?MODULE, Name) of
        [Db] -> Db;
        [] -> {error, closed}
    catch
        error:badarg -> {error, closed}
    end.

%% The same on every node, so that members can address each other. A name too long for an atom is hashed.
-spec process(atom(), sup | applier | sync | feed) -> atom().
process(Name, Role) ->
    Text = atom_to_binary(Name),
    Short = if byte_size(Text) > 200 -> binary:encode_hex(erlang:md5(Text)); true -> Text end,
    binary_to_atom(<<"sexton_", (atom_to_binary(Role))/binary, ":", Short/binary>>).

-spec db(sexton:db()) -> db() | {error, closed}.
db(#sexton_db{native = Native} = Db) when is_reference(Native) -> Db;
db(Name) when is_atom(Name) -> find(Name);
db(_) -> sexton_args:badarg("the database must be a handle or a name").

-spec table(sexton:table()) -> table() | {error, term()}.
table(#sexton_table{native = Native} = Table) when is_reference(Native) ->
    Table;
table({#sexton_db{name = DbName, native = Native}, Name}) when is_atom(Name) ->
    look_up(DbName, Native, Name);
table({DbName, Name}) when is_atom(DbName), is_atom(Name) ->
    try ets:lookup_element(?MODULE, DbName, #sexton_db.native) of
        Native -> look_up(DbName, Native, Name)
    catch
        error:badarg -> {error, closed}
    end;
table(_) ->
    sexton_args:badarg("the table must be a handle or {DbName, TableName}").

look_up(DbName, Native, Name) ->
    case sexton_nif:table(Native, atom_to_binary(Name)) of
        {ok, {Id, Crdt}} -> #sexton_table{native = Native, id = Id, crdt = Crdt, name = Name, db = DbName};
        {error, no_such_table} -> {error, {no_such_table, Name}};
        Error -> Error
    end.
