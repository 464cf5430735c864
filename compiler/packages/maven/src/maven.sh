mvn --batch-mode --no-transfer-progress --global-settings /opt/envc/maven/maven-settings.xml \
    --file "$file" -Dmaven.test.failure.ignore=true test
