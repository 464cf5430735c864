# Java reads neither the proxy's variables nor SSL_CERT_FILE, whose first entry is the gateway's.
own=$(mktemp -d)
proxy=${HTTPS_PROXY#http://}
options="-Dhttp.nonProxyHosts= -Daether.connector.http.useSystemProperties=true"
for scheme in http https; do
    options="$options -D$scheme.proxyHost=${proxy%:*} -D$scheme.proxyPort=${proxy##*:}"
done
if [ -f "${SSL_CERT_FILE-}" ]; then
    keytool -importcert -noprompt -storetype JKS -storepass changeit \
        -keystore "$own/trusted" -file "$SSL_CERT_FILE"
    options="$options -Djavax.net.ssl.trustStore=$own/trusted"
fi
# Only what comes through the gateway is recorded, so the image's own files are left out.
unset ENVC_MAVEN_IMAGE
export GRADLE_USER_HOME="$own/gradle"
options="$options -Dmaven.repo.local=$own/repository"
# Only running the tests fetches their runner. JUnit 5.10 and later can skip their bodies.
options="$options -Djunit.platform.execution.dryRun.enabled=true"
export JAVA_TOOL_OPTIONS="${JAVA_TOOL_OPTIONS-} $options"
