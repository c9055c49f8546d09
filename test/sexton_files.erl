%% A database's directory, seen from outside.
-module(sexton_files).

-export([files/1, size_of/1, secret/0, files_holding/2, copy_dir/2]).

-include_lib("stdlib/include/assert.hrl").

files(Dir) ->
    filelib:fold_files(Dir, "", true, fun(File, Files) -> [File | Files] end, []).

size_of(Dir) ->
    lists:sum([filelib:file_size(File) || File <- files(Dir)]).

%% Bytes that no file holds by chance.
secret() ->
    base64:encode(crypto:strong_rand_bytes(12)).

%% The files that hold the bytes, raw or in hex. A running database may remove a file, having moved its contents.
files_holding(Bytes, Dir) ->
    Hex = binary:encode_hex(Bytes),
    Forms = [Bytes, Hex, string:lowercase(Hex)],
    Contents = [{File, file:read_file(File)} || File <- files(Dir)],
    case lists:keymember({error, enoent}, 2, Contents) of
        true -> files_holding(Bytes, Dir);
        false -> [File || {File, Read} <- Contents, binary:match(element(2, {ok, _} = Read), Forms) =/= nomatch]
    end.

copy_dir(From, To) ->
    Files = [File || File <- filelib:wildcard("**", From), filelib:is_regular(filename:join(From, File))],
    ?assertNotEqual([], Files),
    lists:foreach(
        fun(File) ->
            ok = filelib:ensure_dir(filename:join(To, File)),
            {ok, _} = file:copy(filename:join(From, File), filename:join(To, File))
        end,
        Files
    ).
