defmodule Tokens do
  @moduledoc "Login tokens. Each user is a realm, so one call erases all that is theirs."

  @table {:auth, :tokens}

  @doc "A token that lasts for the table's `ttl`, or for the one in `opts`."
  def issue(user, opts \\ []) do
    token = Base.url_encode64(:crypto.strong_rand_bytes(18))
    :ok = :sexton.put(@table, user, key(token), %{issued_at: DateTime.utc_now()}, opts)
    token
  end

  def valid?(user, token) do
    case :sexton.read(@table, user, key(token)) do
      {:ok, _} -> true
      {:error, :not_found} -> false
    end
  end

  def revoke(user, token), do: :sexton.delete(@table, user, key(token))

  @doc "Gives a receipt once no file of any member holds the user's name or tokens."
  def forget(user), do: :sexton.erase(:auth, [{@table, user}])

  # Only a hash is stored, so a copy of the database logs no one in.
  defp key(token), do: :crypto.hash(:sha256, token)
end
