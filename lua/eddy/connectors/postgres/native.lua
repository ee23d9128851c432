-- The host's functions for PostgreSQL.
return require("eddy.base.host").bind("connectors/postgres", "connectors/postgres_rows")
