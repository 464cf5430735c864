echo 'allprojects { tasks.withType(Test).configureEach { ignoreFailures = true } }' > "$own/lenient.gradle"
gradle --no-daemon --console plain --init-script /opt/envc/maven/envc.gradle \
    --init-script "$own/lenient.gradle" test
