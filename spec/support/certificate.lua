-- Shell code: `certify NAME [SUBJECT]` makes NAME.pem and NAME.key, self-signed, by default for 127.0.0.1.
return [[
  certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=$1 \
      -addext subjectAltName=${2:-IP:127.0.0.1} -keyout $1.key -out $1.pem 2>/dev/null
  }
]]
