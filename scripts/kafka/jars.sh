#!/bin/sh
# Fetch the jars that a pom.xml names into a folder, unless they are there. Installs Maven if there is none.
set -eu
pom="$1" folder="$2"
cmp -s "$pom" "$folder/pom.xml" && exit
command -v mvn >/dev/null || sh "$(dirname "$0")/../need.sh" maven
rm -f "$folder"/*.jar
mvn --quiet --batch-mode --file "$pom" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$folder" >&2
cp "$pom" "$folder/pom.xml"
