include(GNUInstallDirs)

configure_file(packaging/bloomgate.1.in bloomgate.1 @ONLY)
file(ARCHIVE_CREATE OUTPUT ${PROJECT_BINARY_DIR}/bloomgate.1.gz PATHS ${PROJECT_BINARY_DIR}/bloomgate.1
     FORMAT raw COMPRESSION GZip)

install(TARGETS bloomgate)
install(FILES ${PROJECT_BINARY_DIR}/bloomgate.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/bloomgate.service packaging/bloomgate.socket DESTINATION lib/systemd/system)
install(DIRECTORY config sql DESTINATION ${CMAKE_INSTALL_DATADIR}/bloomgate)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "bloomgate maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "HTTP gateway that stops cache penetration")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Stands before a service whose records are in PostgreSQL, rejects IDs that do not\nexist, and caches the rest. Its answers reflect every committed transaction.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION httpd)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, tzdata")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "postgresql, redis-server")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${PROJECT_SOURCE_DIR}/packaging/debian/postinst ${PROJECT_SOURCE_DIR}/packaging/debian/prerm)
include(CPack)
